"""Cancelling, retrying or rerunning every task that a filter matches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Literal

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.steps import FINAL, Status
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.filters import Filter

Action = Literal["cancel", "retry", "rerun"]
#: Someone else got there first.
_OVERTAKEN = ("task_not_found", "task_finished", "task_not_failed")


def targets(ledger: Ledger, action: Action, wanted: Filter) -> Iterator[str]:
    """The matching tasks that the action applies to, newest first. Nested calls are passed over."""
    if action == "retry":
        if wanted.status not in (None, Status.FAILED):
            raise ReachError("invalid_params", "status: only a FAILED task can be retried")
        wanted = replace(wanted, status=Status.FAILED)
    elif wanted.status and (wanted.status in FINAL) == (action == "cancel"):
        raise ReachError("invalid_params", f"status: {action} does not apply to a task that is {wanted.status}")
    wanted = replace(wanted, is_finished=action != "cancel")
    seen: set[str] = set()
    for row in ledger.search.all(wanted):
        task_id = row["task_id"]
        if row["caller_id"]:
            task_id = _failed_by(ledger, task_id) if action == "retry" else None
        if task_id and task_id not in seen:
            seen.add(task_id)
            yield task_id


def _failed_by(ledger: Ledger, task_id: str, step_id: str | None = None) -> str | None:
    """A call between agents is retried through the task at the top, unless a caller has coped in another way."""
    with ignoring("task_not_found"):
        task, steps = ledger.history.with_steps(task_id, [step_id] if step_id else [])
        if (state := task.state).status == Status.FAILED and all(step.status == Status.FAILED for step in steps):
            return _failed_by(ledger, state.caller, state.caller_step) if state.caller else task_id
    return None


def each(task_ids: Iterable[str], act: Callable[[str], Object]) -> Iterator[tuple[str, Object | ReachError]]:
    """What came of each. One task's refusal does not stop the others; an outage does."""
    for task_id in task_ids:
        try:
            yield task_id, act(task_id)
        except StoreUnavailable:
            raise
        except ReachError as error:
            if error.code not in _OVERTAKEN:
                yield task_id, error
