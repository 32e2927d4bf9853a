"""Reach's tasks as an A2A client knows them.

A task that failed as `needs_clarification` is still open to that client. Its answer is a new task, whose id is the
first one's with a `+` after it, so any gateway finds the latest of them from the id that the client has.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from reach_routing.common.errors import ReachError, ignoring
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.model.steps import Status
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.ledger.records import TaskView, not_found
from reach_tasks.ledger.search import Position
from reach_tasks.lifecycle import managing, reading
from reach_tasks.lifecycle.submit import store_refusal
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings

NEXT = "+"


@dataclass
class Snapshot:
    """A task at one moment."""

    id: str
    latest: TaskView
    #: Once it has ended.
    document: Object | None
    handovers: list[Object]
    questions: list[Object]

    @property
    def context_id(self) -> str:
        return self.latest.session_id or self.id

    @property
    def error(self) -> Object | None:
        return self.document["error"] if self.document else None

    @property
    def is_unclear(self) -> bool:
        return bool(self.error and self.error["code"] == "needs_clarification")

    @property
    def changes_next(self) -> str:
        """The id of the task to watch: for one that needs clarification, the task that will answer it."""
        return self.latest.id + NEXT if self.is_unclear else self.latest.id

    @property
    def has_ended(self) -> bool:
        return self.document is not None and not self.is_unclear

    @property
    def needs_input(self) -> bool:
        return self.is_unclear or bool(self.handovers or self.questions)

    @property
    def is_settled(self) -> bool:
        return self.has_ended or self.needs_input


def load(ledger: Ledger, task_id: str, caller: Caller) -> Snapshot:
    snapshot = _snapshot(ledger, task_id, reading.open_task(ledger, task_id, caller), caller)
    while snapshot.is_unclear:
        with ignoring("task_not_found"):
            snapshot = _snapshot(ledger, task_id, reading.open_task(ledger, snapshot.latest.id + NEXT, caller), caller)
            continue
        if time.time() > (snapshot.latest.state.ended_at or 0) / 1000 + _shortest_retention_s(ledger):
            raise not_found(task_id)  # it may have had an answer, which has expired
        break
    return snapshot


def _shortest_retention_s(ledger: Ledger) -> float:
    options = settings()
    if ledger.history.attached():
        return min(map(options.archived_s, ("keep_succeeded_s", "keep_finished_s")))
    return min(options.keep_succeeded_s, options.keep_finished_s)


def _snapshot(ledger: Ledger, task_id: str, task: TaskView, caller: Caller) -> Snapshot:
    document = reading.get_task(ledger, task.id) if task.state.is_final else None
    steps = ledger.tasks.with_steps(task.id, None)[1] if task.state.status == Status.NEED_HANDOVER else []
    waiting = [
        {"handover_id": step.handover.id, "step_id": step.id, "reason": step.handover.reason}
        | ({"note": step.handover.note} if caller.sees_all else {})
        for step in steps
        if step.handover and step.status == Status.NEED_HANDOVER
    ]
    if task.state.calls and not task.state.is_final:
        waiting += reading.get_task(ledger, task.id).get("nested_handovers", [])
    asked = ledger.waits.questions(task.id)[1] if task.state.questions and not task.state.is_final else []
    ended = document if document and document["ended_at"] else None
    return Snapshot(task_id, task, ended, waiting, [each.shown() for each in asked])


def page(
    ledger: Ledger, caller: Caller, size: int, after: Position | None, wanted: Callable[[Snapshot], bool]
) -> tuple[list[Snapshot], Position | None]:
    """Newest first. The search is bounded, so a page may be short and still have a next one."""
    found: list[Snapshot] = []
    whose = Filter(owner=None if caller.sees_all else caller.owner)
    for _ in range(5):
        rows, after = ledger.search.page(whose, size - len(found), after)
        for row in rows:
            with ignoring("task_not_found"):  # it has just expired
                snapshot = load(ledger, row["task_id"].rstrip(NEXT), caller)
                if snapshot.latest.id == row["task_id"] and wanted(snapshot):
                    found.append(snapshot)
        if after is None or len(found) >= size:
            break
    return found, after


def cancel(ledger: Ledger, task_id: str, caller: Caller) -> Snapshot:
    snapshot = load(ledger, task_id, caller)
    if snapshot.has_ended:
        raise ReachError("task_finished", f"task {task_id} has already ended")
    if snapshot.is_unclear:
        head = snapshot.latest.head.model_dump(
            include={"name", "owner", "for_tenant", "is_scoped", "session_id", "trace_id"}
        )
        origin = Origin(caller, snapshot.latest.id + NEXT, head=head)
        store_refusal(ledger, ReachError("cancelled", "the task was cancelled"), origin)
        snapshot = load(ledger, task_id, caller)  # an answer may have come first
    if not snapshot.document:
        managing.cancel(ledger, snapshot.latest.id, caller.name)
    return load(ledger, task_id, caller)
