"""Making it happen: the ledger in Redis, the Celery app, and the workers that call agents."""

from typing import Any

from reach_routing.common.expression_cost import isolation


def _run_in_a_child(*call: Any) -> Any:
    from reach_tasks import event_loop
    from reach_tasks.expression_process import pool  # most programs never need it

    return event_loop.in_thread(pool.run, *call)


# Here, so that no producer, gateway, worker or command can route without the budget.
isolation.run = _run_in_a_child
