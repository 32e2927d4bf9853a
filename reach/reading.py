"""Reading a task, for a producer."""

from typing import cast

from reach_routing.model.documents import TaskDocument
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import reading


def get_task(task_id: str) -> TaskDocument:
    """The task's document as it stands."""
    return cast(TaskDocument, reading.get_task(open_ledger(), task_id))
