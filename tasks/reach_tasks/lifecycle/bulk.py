"""Cancelling, retrying or rerunning every task that a filter matches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Literal

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.steps import FINAL, Status
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.ledger.search import Position

Action = Literal["cancel", "retry", "rerun"]
#: The task has changed since it was found, so there is nothing to report.
_NO_LONGER_APPLIES = ("task_not_found", "task_finished", "task_not_failed")


def targets(ledger: Ledger, action: Action, wanted: Filter) -> Iterator[str]:
    """The matching tasks that the action applies to, newest first."""
    seen: set[str] = set()
    for row in ledger.search.all(_narrowed(wanted, action)):
        if (task_id := _target(ledger, action, row)) and task_id not in seen:
            seen.add(task_id)
            yield task_id


def page(
    ledger: Ledger, action: Action, wanted: Filter, limit: int, after: Position | None
) -> tuple[list[Object], Position | None]:
    """One page of the matching top-level tasks that the action applies to."""
    rows, position = ledger.search.page(_narrowed(wanted, action), limit, after)
    return [row for row in rows if not row["caller_id"]], position


def _narrowed(wanted: Filter, action: Action) -> Filter:
    if action == "retry":
        if wanted.status not in (None, Status.FAILED):
            raise ReachError("invalid_params", "status: only a FAILED task can be retried")
        return replace(wanted, status=Status.FAILED)
    if wanted.status and (wanted.status in FINAL) == (action == "cancel"):
        raise ReachError("invalid_params", f"status: {action} does not apply to a task that is {wanted.status}")
    return replace(wanted, is_finished=action == "rerun")


def _target(ledger: Ledger, action: Action, row: Object) -> str | None:
    """The task to act on for this row. A nested call gives None, except that a retry goes to its top-level task."""
    if not row["caller_id"]:
        return str(row["task_id"])
    return _failed_top_task(ledger, row["task_id"]) if action == "retry" else None


def _failed_top_task(ledger: Ledger, task_id: str, step_id: str | None = None) -> str | None:
    """The top-level task that a failed nested call made fail. None if some caller between them handled the failure."""
    with ignoring("task_not_found"):
        task, steps = ledger.history.with_steps(task_id, [step_id] if step_id else [])
        if (state := task.state).status == Status.FAILED and all(step.status == Status.FAILED for step in steps):
            return _failed_top_task(ledger, state.caller, state.caller_step) if state.caller else task_id
    return None


def each(task_ids: Iterable[str], act: Callable[[str], Object]) -> Iterator[tuple[str, Object | ReachError]]:
    """Acts on each task, and yields its result or error. A refusal does not stop the others; an outage does."""
    for task_id in task_ids:
        try:
            yield task_id, act(task_id)
        except StoreUnavailable:
            raise
        except ReachError as error:
            if error.code not in _NO_LONGER_APPLIES:
                yield task_id, error
