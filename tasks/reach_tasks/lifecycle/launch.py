"""Launch what is ready: the one way a step gets routed, after a submit, a result, a resume, a retry or a rescue."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from reach_routing.common.errors import StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.model.catalog import Catalog
from reach_routing.model.orders import End, Expand, Order, Queue
from reach_routing.model.plans import is_item
from reach_routing.model.steps import Status, Step
from reach_routing.policy.advance import next_order
from reach_routing.policy.shadow import confined
from reach_routing.selection.router import HealthReader
from reach_tasks.fleet import learning
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import Progress, TaskView
from reach_tasks.lifecycle import canvas, file_rights
from reach_tasks.settings import settings

#: Limits on one script call: its orders, the child steps that they create, and the characters that they carry.
BATCH, _BATCH_CHILDREN, _BATCH_CHARS = 200, 200, 8 * 1024 * 1024
#: The ledger refuses an order whose agent is down. After this many refusals, routing is left to the sweeper.
_MOST_REFUSALS = 3


def health_reader(ledger: Ledger, *, assume_healthy: bool = False) -> HealthReader:
    return HealthReader(ledger.agents.health, partial(learning.standings, ledger), assume_healthy=assume_healthy)


def orders_for(
    task: TaskView,
    steps: list[Step],
    catalog: Catalog,
    agents: HealthReader,
    now: int,
    chain: list[Object] | None = None,
    parent_id: str | None = None,
) -> Iterator[Order]:
    """Yields each step's next order. It is lazy, so steps that do not fit in the batch are not routed."""
    task.preload([f"item:{step.id}" for step in steps if is_item(step.id) and not step.history.prepared])
    for step in steps:
        order = next_order(task, step, catalog, agents, settings(), now)
        if task.head.shadow:
            order = confined(order, task, step, catalog)
        if isinstance(order, Queue):
            order.message = canvas.message(task.id, task.plan, order, chain, parent_id)
        elif isinstance(order, Expand):
            task.known |= {f"item:{child.id}": child.item for child in order.children if child.item}
        elif step.woken == "in_time" and isinstance(order, End) and order.result:
            file_rights.hold_signal_as_result(task, order.result)
        yield order


def first_batch(orders: Iterable[Order]) -> list[Order]:
    batch: list[Order] = []
    children = chars = 0
    for order in orders:
        batch.append(order)
        children += len(order.children) if isinstance(order, Expand) else 0
        chars += order.size_of_texts()
        if children >= _BATCH_CHILDREN or chars >= _BATCH_CHARS:
            break
    return batch


def fits_one_call(orders: list[Order]) -> bool:
    return sum(order.size_of_texts() for order in orders) < _BATCH_CHARS


def launch(
    progress: Progress, *, assume_healthy: bool = True, chain: list[Object] | None = None, parent_id: str | None = None
) -> None:
    """Routes the ready steps, and any that this makes ready. `chain` is the rest of a lone step's Celery chain."""
    woken = deque(_route(progress, assume_healthy, chain, parent_id))
    while woken:
        task_id, _, step_id = woken.popleft().partition("|")
        progress, steps = progress.task.ledger.tasks.with_steps(task_id, [step_id])
        progress.ready = [step for step in steps if step.status == Status.ROUTING]
        woken += _route(progress, assume_healthy, None, None)


def launch_or_leave(progress: Progress) -> None:
    """Like `launch`, for a change that is already stored: if Redis is down, the sweeper launches the steps later."""
    with suppress(StoreUnavailable):
        launch(progress)


def _route(progress: Progress, assume_healthy: bool, chain: list[Object] | None, parent_id: str | None) -> list[str]:
    """Routes one task's ready steps. Returns the steps of other tasks that this woke, as `TASK_ID|STEP_ID`."""
    task, ready, refusals, woken = progress.task, deque(progress.ready), int(progress.agent_was_down), [*progress.woken]
    progress.ready, progress.woken = [], ()
    while ready and refusals <= _MOST_REFUSALS:
        steps = [ready.popleft() for _ in range(min(BATCH, len(ready)))]
        catalog = progress.task.ledger.fleet.catalog(progress.revision)
        agents = health_reader(task.ledger, assume_healthy=assume_healthy and not refusals)
        orders = first_batch(orders_for(task, steps, catalog, agents, progress.now, chain, parent_id))
        progress, done = task.ledger.tasks.advance(task, orders, catalog.revision)
        ready.extendleft(reversed(steps[done:]))
        if progress.outdated:
            continue
        forget_changes(task, orders)
        ready.extend(progress.ready)
        refusals, chain, woken = refusals + progress.agent_was_down, None, [*woken, *progress.woken]
    return woken


def forget_changes(task: TaskView, orders: list[Order]) -> None:
    """Drops the cached params and results that these orders may have replaced."""
    for order in orders:
        if order.params is not None:
            task.forget(f"params:{order.step}")
        if isinstance(order, End):
            task.forget(f"result:{order.step}")
