"""Erasing shadow copies. Each holds a real task's params and result, so it must not outlive that task."""

from reach_routing.common.errors import ignoring
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle.catching_up import catch_up
from reach_tasks.lifecycle.file_erasure import with_its_files


def judge_of(copy_id: str) -> str:
    """The id of the task that judges this copy."""
    return f"{copy_id}-judge"


def erase_copy(ledger: Ledger, task_id: str, copy_id: str) -> None:
    for each in (copy_id, judge_of(copy_id)):
        with ignoring("task_not_found"):
            if not ledger.tasks.open(each).state.is_final:
                catch_up(ledger, ledger.tasks.cancel(each, "comparison")[1])
            with with_its_files(ledger, each):
                catch_up(ledger, ledger.tasks.delete(each)[1])
    ledger.comparisons.forget_copy(task_id, copy_id)


def erase_copies(ledger: Ledger, task_id: str) -> None:
    for copy_id in ledger.comparisons.copies_of(task_id):
        erase_copy(ledger, task_id, copy_id)
