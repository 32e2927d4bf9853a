"""What a shadow copy may not do. Every order about a copy, or about its nested calls, passes through here."""

from reach_routing.model.catalog import Catalog
from reach_routing.model.orders import HandOver, Order, Queue, Suspend, fail
from reach_routing.model.steps import Failure, Step, Task

REFUSED, ASKS_A_PERSON = "shadow_refused", "shadow_handover"


def never_once(capability: str | None) -> str:
    return f"{capability} is at_most_once, which a copy never reaches"


def confined(order: Order, task: Task, step: Step, catalog: Catalog) -> Order:
    """The step fails where a real one would wait, ask a person, or act at most once."""
    if isinstance(order, HandOver) or (isinstance(order, Suspend) and order.waits_for == "answer"):
        failure = Failure(code=ASKS_A_PERSON, message="it asked for a person, which a copy never does")
    elif isinstance(order, Suspend):
        failure = Failure(code=REFUSED, message="it asked to wait, and a copy never suspends")
    elif isinstance(order, Queue) and order.capability in catalog.at_most_once:
        failure = Failure(code=REFUSED, message=never_once(order.capability))
    else:
        return order
    return fail(task.plan.node(step.id), failure).about(step, step.history)
