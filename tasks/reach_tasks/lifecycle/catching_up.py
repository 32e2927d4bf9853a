"""Finishing what was too much for one script: stopping, reopening or erasing a very large task, or many calls."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from reach_routing.common.errors import StoreUnavailable, ignoring
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle.launch import launch


def catch_up(ledger: Ledger, behind: Iterable[str]) -> None:
    """Runs the unfinished jobs of the tasks in `behind`, and any jobs that those start in other tasks."""
    left = dict.fromkeys(behind)
    with suppress(StoreUnavailable):  # the jobs are stored, and the sweeper will finish them
        while left:
            left |= dict.fromkeys(catch_up_once(ledger, left.popitem()[0]))


def catch_up_once(ledger: Ledger, task_id: str) -> Sequence[str]:
    """Runs one batch of the task's jobs. Returns the tasks that still have unfinished ones."""
    progress, behind = ledger.tasks.catch_up(task_id)
    if progress:
        with ignoring("task_not_found"):
            launch(progress)
    return behind
