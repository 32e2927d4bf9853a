"""Reading a task, for a producer."""

from typing import cast
from uuid import UUID

from reach_routing.common.typed_values import as_plain
from reach_routing.model.documents import TaskDocument
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import reading


def get_task(task_id: str | UUID) -> TaskDocument:
    """The task's document as it stands."""
    return cast(TaskDocument, reading.get_task(open_ledger(), as_plain(task_id)))
