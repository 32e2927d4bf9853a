"""What a client's message does: it starts a task, clears up a request, answers a question, or decides a handover."""

import hashlib
import json
import uuid
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from reach.gateway.interop import files
from reach.gateway.interop.a2a.tasks import NEXT, Snapshot, load
from reach.gateway.interop.skills import AllowedSkills
from reach_routing.common.errors import Mistake, ReachError, ignoring
from reach_routing.common.fields import Model
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller, denied
from reach_routing.model.schemas import typed_answer
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView
from reach_tasks.lifecycle import decisions, gateway_submit, waking
from reach_tasks.lifecycle.task_record import Origin


class Unsupported(ReachError):
    """The task is in no state to take this."""


@dataclass
class ClientMessage:
    """A client's message."""

    id: str
    task_id: str
    context_id: str
    text: str
    data: Object
    #: As A2A writes them. Unless it has params for files, an agent gets these in `files`. None is fetched.
    files: list[Object]
    metadata: Object
    traceparent: str | None

    @property
    def key(self) -> str:
        """Equal for a message that is sent again. Some clients use one id for messages that say different things."""
        words = json.dumps([self.id, self.task_id, self.text, self.data, self.files], sort_keys=True)
        return f"a2a-{hashlib.sha256(words.encode()).hexdigest()[:32]}"

    def submission(self, request: str = "", params: Object | None = None) -> Submission:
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


def handle(ledger: Ledger, incoming: ClientMessage, caller: Caller) -> Snapshot:
    task_id = (_answer if incoming.task_id else _start)(ledger, incoming, caller)
    return load(ledger, task_id, caller)


def _start(ledger: Ledger, incoming: ClientMessage, caller: Caller) -> str:
    asked = dict(_with_stored_files(ledger, incoming, caller).submission())
    asked["session_id"] = incoming.context_id or asked["session_id"]
    key = asked["idempotency_key"] = asked["idempotency_key"] or incoming.key
    # A nested call is known by what it asks, so that a retried agent, with new message ids, rejoins it.
    if not gateway_submit.is_nested(caller, incoming.traceparent):
        asked["session_id"] = asked["session_id"] or str(uuid.uuid5(uuid.NAMESPACE_OID, ascii((caller.owner, key))))
    return gateway_submit.submit_as(ledger, Submission.of(asked), Origin(caller), incoming.traceparent, incoming.key)


def _with_stored_files(ledger: Ledger, incoming: ClientMessage, caller: Caller) -> ClientMessage:
    if not (incoming.files and incoming.data.keys() & {"capability", "workflow"}):
        return incoming
    named, schema = Submission.of(incoming.data), {}
    with ignoring("capability_not_found"):  # routing may know a stand-in, or else refuses it
        schema = AllowedSkills(ledger, caller).find(named.capability or named.workflow or "").input_schema
    params = files.with_parts(named.params, incoming.files, schema, caller)
    return incoming if params is None else replace(incoming, data=incoming.data | {"params": params}, files=[])


def _answer(ledger: Ledger, incoming: ClientMessage, caller: Caller) -> str:
    snapshot, memo = load(ledger, incoming.task_id, caller), ledger.dedup.memo("a2a", caller.owner, incoming.key)
    if incoming.context_id not in ("", snapshot.context_id):
        raise ReachError("invalid_params", f"contextId: task {snapshot.id} belongs to another context")
    if memo.read():
        return snapshot.id
    if snapshot.is_unclear:
        _clarify(ledger, snapshot.latest, incoming, caller)
    elif snapshot.questions and "handover_id" not in incoming.data:
        _answer_question(ledger, snapshot, incoming, caller)
    elif snapshot.handovers:
        _decide(ledger, snapshot.handovers, incoming, caller)
    else:
        how = "has ended" if snapshot.has_ended else "is not waiting for input"
        raise Unsupported(
            "invalid_params", f"task {snapshot.id} {how}; send the message with its contextId and no taskId"
        )
    memo.write("taken")
    return snapshot.id


def _answer_question(ledger: Ledger, snapshot: Snapshot, incoming: ClientMessage, caller: Caller) -> None:
    """The answer is a data part's `answer`, else the data part itself, else the words."""
    data = dict(incoming.data)
    named = data.pop("question_id", None)
    question = waking.open_question(ledger, snapshot.latest.id, None if named is None else str(named))
    if incoming.files or not (data or incoming.text):
        raise ReachError("invalid_params", 'answer with a text part, or a data part like {"answer": …}')
    value = data["answer"] if data.keys() == {"answer"} else data or typed_answer(incoming.text, question.schema)
    waking.answer(ledger, snapshot.latest.id, value, caller.name, question.id, sender=caller)


def _clarify(ledger: Ledger, unclear: TaskView, incoming: ClientMessage, caller: Caller) -> None:
    if unclear.head.owner != caller.owner:
        raise denied("only the one who made a request can clear it up")
    asked = incoming.submission(unclear.text("request") or "", unclear.params(""))
    kept = {"session_id": unclear.session_id, "metadata": unclear.metadata | asked.metadata, "idempotency_key": None}
    submission = asked.model_copy(update=kept | {"tenant": unclear.head.tenant})
    origin = Origin(caller, next_id := unclear.id + NEXT)
    if gateway_submit.submit_as(ledger, submission, origin, incoming.traceparent) != next_id:
        raise ReachError("idempotency_conflict", "this call was made before, as another task")


class _Decision(Model):
    handover_id: str
    decision: Literal["resume", "complete", "reject"]
    params: dict[str, Any] = Field(default_factory=dict)
    result: Any = None
    reason: str | None = None
    repeat: bool = False


def _decide(ledger: Ledger, waiting: list[Object], incoming: ClientMessage, caller: Caller) -> None:
    """Decides a handover. Plain text can answer an agent, but never approves a step, since it might say "no"."""
    if not caller.sees_all:
        raise denied(f"deciding a handover needs the role operator or admin, and the token's is {caller.role}")
    if "handover_id" not in incoming.data:
        if [each["reason"] for each in waiting] != ["agent"]:
            how = '{"handover_id": …, "decision": "resume", "complete" or "reject"}'
            raise ReachError("invalid_params", f"this task needs a decision: send a data part {how}")
        edits = incoming.with_files(incoming.data) | ({"request": incoming.text} if incoming.text else {})
        decisions.resume(ledger, waiting[0]["handover_id"], edits, caller.name)
        return
    try:
        chosen = _Decision.read(incoming.data)
    except Mistake as mistake:
        raise ReachError("invalid_params", str(mistake)) from None
    if all(each["handover_id"] != chosen.handover_id for each in waiting):
        raise ReachError("handover_not_found", "this task has no such handover open; it may have been decided")
    match chosen.decision:
        case "resume":
            decisions.resume(ledger, chosen.handover_id, chosen.params, caller.name, repeat=chosen.repeat)
        case "complete" if "result" not in incoming.data:
            raise ReachError("invalid_params", "result: is required")
        case "complete":
            decisions.complete(ledger, chosen.handover_id, chosen.result, caller.name)
        case "reject":
            decisions.reject(ledger, chosen.handover_id, chosen.reason, caller.name)
