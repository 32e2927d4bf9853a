"""Reach's tasks as an A2A client knows them: it starts one with a message, and may answer one with another.

A task that failed as `needs_clarification` is still open to that client. Its answer is a new task, whose id is the
first one's with a `+` after it, so any gateway finds the latest of them from the id that the client has.
"""

import hashlib
import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from reach.gateway.interop.following import Memo, calling_attempt
from reach_routing.access import Caller, denied
from reach_routing.errors import Mistake, ReachError
from reach_routing.fields import Model
from reach_routing.payload import Object
from reach_routing.submissions import Submission
from reach_tasks import handovers, managing, reading
from reach_tasks.callers import nesting
from reach_tasks.settings import settings
from reach_tasks.storage import ledger
from reach_tasks.storage.records import TaskView, not_found
from reach_tasks.submit import Origin, store_refusal

NEXT = "+"


class Unsupported(ReachError):
    """The task is in no state to take this."""


@dataclass
class Said:
    """A client's message."""

    id: str
    task_id: str
    context_id: str
    text: str
    data: Object
    #: As A2A writes them. An agent gets them in the param `files`, and Reach never fetches one.
    files: list[Object]
    metadata: Object
    traceparent: str | None

    @property
    def key(self) -> str:
        """Equal for a message that is sent again. Some clients use one id for messages that say different things."""
        words = json.dumps([self.id, self.task_id, self.text, self.data, self.files], sort_keys=True)
        return f"a2a-{hashlib.sha256(words.encode()).hexdigest()[:32]}"

    def asks(self, request: str = "", params: Object | None = None) -> Submission:
        """`request` and `params` are what was asked before, if this clears that up."""
        if self.data.keys() & {"capability", "workflow"}:
            named = Submission.of(self.data)
            metadata = self.metadata | ({"request": self.text} if self.text else {}) | named.metadata
            return named.model_copy(update={"params": self.with_files(named.params), "metadata": metadata})
        names = [each.get("filename") or each.get("mediaType") or "a file" for each in self.files]
        if not (text := "\n".join([request, *([self.text] if self.text else names)]).strip()):
            raise ReachError("invalid_params", 'send a text part, or a data part like {"capability": …, "params": …}')
        return Submission(request=text, params=(params or {}) | self.with_files(self.data), metadata=self.metadata)

    def with_files(self, params: Object) -> Object:
        if self.files and "files" in params:
            raise ReachError("invalid_params", "files: is given twice, as a param and as parts")
        return params | {"files": self.files} if self.files else params


@dataclass
class Seen:
    """A task at one moment."""

    id: str
    latest: TaskView
    #: Once it has ended.
    document: Object | None
    handovers: list[Object]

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
    def has_ended(self) -> bool:
        return self.document is not None and not self.is_unclear

    @property
    def needs_input(self) -> bool:
        return self.is_unclear or bool(self.handovers)

    @property
    def is_settled(self) -> bool:
        return self.has_ended or self.needs_input


def look(task_id: str, caller: Caller) -> Seen:
    seen = _seen(task_id, reading.owned(task_id, caller), caller)
    while seen.is_unclear:
        try:
            seen = _seen(task_id, reading.owned(seen.latest.id + NEXT, caller), caller)
        except ReachError as error:
            if error.code != "task_not_found":
                raise
            kept_s = min(settings().keep_succeeded_s, settings().keep_finished_s)
            if time.time() > (seen.latest.state.ended_at or 0) / 1000 + kept_s:
                raise not_found(task_id) from None  # it may have had an answer, which has expired
            break
    return seen


def _seen(task_id: str, task: TaskView, caller: Caller) -> Seen:
    document = reading.get_task(task.id) if task.state.is_final else None
    steps = ledger.look(task.id, everything=True)[1] if task.state.status == "NEED_HANDOVER" else []
    waiting = [
        {"handover_id": step.handover.id, "step_id": step.id, "reason": step.handover.reason}
        | ({"note": step.handover.note} if caller.sees_all else {})
        for step in steps
        if step.handover and step.status == "NEED_HANDOVER"
    ]
    return Seen(task_id, task, document if document and document["ended_at"] else None, waiting)


def page(
    caller: Caller, size: int, after: reading.Position | None, wanted: Callable[[Seen], bool]
) -> tuple[list[Seen], reading.Position | None]:
    """Newest first. The search is bounded, so a page may be short and still have a next one."""
    found: list[Seen] = []
    whose = reading.Filter(owner=None if caller.sees_all else caller.owner)
    for _ in range(5):
        rows, after = reading.page(whose, size - len(found), after)
        for row in rows:
            with suppress(ReachError):  # it has just expired
                if (seen := look(row["task_id"].rstrip(NEXT), caller)).latest.id == row["task_id"] and wanted(seen):
                    found.append(seen)
        if after is None or len(found) >= size:
            break
    return found, after


def take(said: Said, caller: Caller) -> Seen:
    return look(_answer(said, caller) if said.task_id else _start(said, caller), caller)


def _start(said: Said, caller: Caller) -> str:
    asked = dict(said.asks()) | ({"session_id": said.context_id} if said.context_id else {})
    # A nested call is known by what it asks, so that a retried agent, with new message ids, rejoins it.
    if (attempt := calling_attempt(caller, said.traceparent)) is None:
        key = asked["idempotency_key"] = asked["idempotency_key"] or said.key
        asked["session_id"] = asked["session_id"] or str(uuid.uuid5(uuid.NAMESPACE_OID, ascii((caller.owner, key))))
    return nesting.submit_as(Submission.of(asked), Origin(caller), said.traceparent, said.key, attempt)


def _answer(said: Said, caller: Caller) -> str:
    seen, memo = look(said.task_id, caller), Memo("a2a", caller.owner, said.key)
    if said.context_id not in ("", seen.context_id):
        raise ReachError("invalid_params", f"contextId: task {seen.id} belongs to another context")
    if memo.read():
        return seen.id
    if seen.is_unclear:
        _clarify(seen.latest, said, caller)
    elif seen.handovers:
        _decide(seen.handovers, said, caller)
    else:
        how = "has ended" if seen.has_ended else "is not waiting for input"
        raise Unsupported("invalid_params", f"task {seen.id} {how}; send the message with its contextId and no taskId")
    memo.write("taken")
    return seen.id


def _clarify(unclear: TaskView, said: Said, caller: Caller) -> None:
    if unclear.head.owner != caller.owner:
        raise denied("only the one who made a request can clear it up")
    asked = said.asks(unclear.text("request") or "", unclear.params(""))
    kept = {"session_id": unclear.session_id, "metadata": unclear.metadata | asked.metadata, "idempotency_key": None}
    submission = asked.model_copy(update=kept)
    if nesting.submit_as(submission, Origin(caller, unclear.id + NEXT), said.traceparent) != unclear.id + NEXT:
        raise ReachError("idempotency_conflict", "this call was made before, as another task")


class _Decision(Model):
    handover_id: str
    decision: Literal["resume", "complete", "reject"]
    params: dict[str, Any] = Field(default_factory=dict)
    result: Any = None
    reason: str | None = None


def _decide(waiting: list[Object], said: Said, caller: Caller) -> None:
    """Words answer an agent's question. They never approve anything: they might be "no"."""
    if not caller.sees_all:
        raise denied(f"deciding a handover needs the role operator or admin, and the token's is {caller.role}")
    if "handover_id" not in said.data:
        if [each["reason"] for each in waiting] != ["agent"]:
            how = '{"handover_id": …, "decision": "resume", "complete" or "reject"}'
            raise ReachError("invalid_params", f"this task needs a decision: send a data part {how}")
        edits = said.with_files(said.data) | ({"request": said.text} if said.text else {})
        handovers.resume(waiting[0]["handover_id"], edits, caller.name)
        return
    try:
        chosen = _Decision.read(said.data)
    except Mistake as mistake:
        raise ReachError("invalid_params", str(mistake)) from None
    if all(each["handover_id"] != chosen.handover_id for each in waiting):
        raise ReachError("handover_not_found", "this task has no such handover open; it may have been decided")
    match chosen.decision:
        case "resume":
            handovers.resume(chosen.handover_id, chosen.params, caller.name)
        case "complete" if "result" not in said.data:
            raise ReachError("invalid_params", "result: is required")
        case "complete":
            handovers.complete(chosen.handover_id, chosen.result, caller.name)
        case "reject":
            handovers.reject(chosen.handover_id, chosen.reason, caller.name)


def cancel(task_id: str, caller: Caller) -> Seen:
    seen = look(task_id, caller)
    if seen.has_ended:
        raise ReachError("task_finished", f"task {task_id} has already ended")
    if seen.is_unclear:
        head = seen.latest.head.model_dump(include={"name", "owner", "session_id", "trace_id"})
        origin = Origin(caller, seen.latest.id + NEXT, head=head)
        store_refusal(ReachError("cancelled", "the task was cancelled"), origin)
        seen = look(task_id, caller)  # an answer may have come first
    if not seen.document:
        managing.cancel(seen.latest.id, caller.name)
    return look(task_id, caller)
