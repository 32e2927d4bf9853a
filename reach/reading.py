"""Reading a task, for a producer."""

from reach_routing.common.payload import Object
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import reading


def get_task(task_id: str) -> Object:
    """The task's document as it stands."""
    return reading.get_task(open_ledger(), task_id)
