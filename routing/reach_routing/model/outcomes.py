"""How an attempt ended, in the same terms for every protocol."""

import json
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from reach_routing.common.errors import Mistake
from reach_routing.common.payload import Object, with_whole_characters
from reach_routing.model.plans import Planned
from reach_routing.model.policies import RetryPolicy
from reach_routing.model.steps import Remote
from reach_routing.model.usage import usage_in
from reach_routing.model.waits import Suspension

_LONGEST_CAUSE = 500
HALF_A_CHARACTER = "half of a surrogate pair in the reply was replaced with U+FFFD"
#: Codes reach Flower and the logs, so an agent cannot make up its own.
CODES = tuple(
    """agent_failed agent_timeout agent_unavailable budget_exceeded call_cycle cancelled capability_not_found
    deadline_exceeded expression_failed idempotency_conflict invalid_params invalid_result invalid_workflow
    max_hop_exceeded needs_clarification overloaded permission_denied rejected repeat_exhausted require_failed
    session_busy throttled too_large wait_timeout worker_lost""".split()
)


class Kind(StrEnum):
    SUCCESS = "success"
    RETRYABLE = "retryable"
    THROTTLED = "throttled"
    #: The agent is broken for this step.
    FINAL = "final"
    #: The agent works, and cannot take this input, or says no.
    REFUSED = "refused"
    #: The agent is still at work on an earlier attempt.
    BUSY = "busy"
    #: This version of the agent's class cannot serve the step, so nothing was run.
    UNSERVED = "unserved"
    HANDOVER = "handover"
    LOST = "lost"
    DEFERRED = "deferred"
    SUSPENDED = "suspended"


@dataclass(slots=True)
class Outcome:
    kind: Kind
    code: str = "agent_failed"
    cause: str = ""
    #: There is proof that the call had no effect.
    did_not_happen: bool = False
    #: The agent declined on purpose, as with `failed_final`, so by default no other agent is asked.
    is_no: bool = False
    #: A failure that the step ends with, even though the call may have had its effect.
    ends_step: bool = False
    #: A loss or a timeout that is no fault of the step's or the agent's. It starts again, and nothing is counted.
    is_excused: bool = False
    retry_after_ms: int | None = None
    #: The digest of the version of a Python agent's class that it came from.
    version: str = ""
    result: Any = None
    #: The result as JSON, once it has been checked.
    result_text: str = ""
    warnings: tuple[str, ...] = ()
    state: Object = field(default_factory=dict)
    private: bool = False
    #: The reply's `usage`, not yet parsed.
    usage: Any = None
    planned: Planned | None = None
    #: What a suspended step waits for: what its agent asked, or else the end of this nested call.
    suspension: Suspension | None = None
    awaited_call: str | None = None
    #: A success that hands the step to this capability. Its `result` is then the params for that.
    forward_to: str | None = None
    meta: Any = None
    #: The latest state of the step's remote work, such as an A2A task.
    remote: Remote | None = None
    #: For a protocol that polls: all the chunks of that remote work so far.
    chunks: list[Any] | None = None
    #: The status and body of an HTTP error, for a protocol that has errors of its own.
    status: int | None = None
    body: bytes = b""

    @property
    def blames_agent(self) -> bool:
        return self.kind in (Kind.RETRYABLE, Kind.FINAL) and not self.is_excused

    @property
    def is_unanswered(self) -> bool:
        """It timed out, was dropped or was lost, so the agent may still be at work on it."""
        return self.code in ("agent_timeout", "agent_unavailable", "worker_lost") and not (
            self.did_not_happen or self.kind is Kind.REFUSED
        )

    def with_whole_characters(self) -> "Outcome | None":
        """A model's answer that was cut in mid-emoji is still an answer. None if there is nothing to mend."""
        if mended := with_whole_characters([self.result, self.state]):
            return replace(self, result=mended[0], state=mended[1], warnings=(*self.warnings, HALF_A_CHARACTER))
        return None


def invalid(cause: str, code: str = "invalid_result") -> Outcome:
    return Outcome(Kind.FINAL, code, cause)


def timed_out(timeout_ms: int, policy: RetryPolicy) -> Outcome:
    kind = Kind.RETRYABLE if policy.retry_on_timeout else Kind.FINAL
    return Outcome(kind, "agent_timeout", f"no reply within {timeout_ms} ms")


def unreachable(cause: str, *, connected: bool) -> Outcome:
    return Outcome(Kind.RETRYABLE, "agent_unavailable", cause, did_not_happen=not connected)


def lost(cause: str = "its worker was lost") -> Outcome:
    return Outcome(Kind.LOST, "worker_lost", cause)


def of_status(status: int, body: bytes, policy: RetryPolicy, retry_after_ms: int | None = None) -> Outcome:
    """An HTTP reply that is not a 2xx."""
    if status == 429:
        kind = Kind.THROTTLED
    elif status in policy.retry_on_status:
        kind = Kind.RETRYABLE
    elif 400 <= status < 500 and not 401 <= status <= 404:
        kind = Kind.REFUSED
    else:
        kind = Kind.FINAL
    said = "a redirect, which Reach does not follow" if 300 <= status < 400 else _said(body)
    cause = f"HTTP {status}: {said}" if said else f"HTTP {status}"
    code, refused = "throttled" if status == 429 else "agent_failed", 400 <= status < 500
    outcome = Outcome(kind, code, cause, did_not_happen=refused, retry_after_ms=retry_after_ms)
    return replace(outcome, status=status, body=body, usage=usage_in(body))


_STATUSES = {"failed_retryable": Kind.RETRYABLE, "failed_final": Kind.REFUSED, "need_handover": Kind.HANDOVER}
_FINER_KINDS = (Kind.FINAL, Kind.REFUSED, Kind.THROTTLED, Kind.UNSERVED)


def of_body(body: bytes) -> Outcome:
    try:
        return of_reply(json.loads(body))
    except (ValueError, RecursionError):
        return invalid("the reply is not JSON")


def of_reply(reply: object) -> Outcome:
    if not isinstance(reply, dict):
        return invalid('the reply should be an object, such as {"result": …}')
    outcome, meta = _by_status(reply), reply.get("meta")
    if isinstance(meta, dict):
        meta = {key: each for key, each in meta.items() if key != "reach"} or None
    outcome.meta, outcome.usage = meta, reply.get("usage")
    return outcome


def _by_status(reply: Object) -> Outcome:
    status = "success" if reply.get("status") is None else str(reply["status"]).lower()
    if status in _STATUSES:
        return _declared_failure(_STATUSES[status], short_text(reply.get("error")) or status, reply.get("meta"))
    if status == "suspend":
        return _suspended(reply.get("wait"))
    if status == "forward":
        return _forwarded(reply)
    if status != "success":
        return invalid(f"the reply has the unknown status {status[:40]!r}")
    if "result" not in reply and "data" not in reply:
        return invalid(f"the reply claims success and has no result. {short_text(reply.get('error'))}".strip(". "))
    return _success(reply, reply["result"] if "result" in reply else reply["data"])


def _forwarded(reply: Object) -> Outcome:
    capability, params = reply.get("capability"), {} if reply.get("params") is None else reply["params"]
    if not (isinstance(capability, str) and 0 < len(capability) <= 200 and capability.isprintable()):
        return invalid("a forward should name a capability")
    if not isinstance(params, dict):
        return invalid("a forward's params should be an object")
    return _success(reply, params, capability)


def _success(reply: Object, result: object, forward_to: str | None = None) -> Outcome:
    state, warnings = reply.get("state") or {}, reply.get("warnings") or []
    if not isinstance(state, dict):
        return invalid("the reply's state should be an object")
    return Outcome(
        Kind.SUCCESS,
        result=result,
        forward_to=forward_to,
        warnings=tuple(map(short_text, warnings[:20] if isinstance(warnings, list) else [warnings])),
        state=state,
        private=bool(reply.get("private")),
    )


def _suspended(wait: object) -> Outcome:
    try:
        suspension = Suspension.read(wait)
    except Mistake as mistake:
        return invalid(short_text(f"the reply's {mistake.under('wait')}"))
    return Outcome(Kind.SUSPENDED, cause="it tried to suspend, which would run it again", suspension=suspension)


def _declared_failure(kind: Kind, cause: str, meta: object) -> Outcome:
    """Reach's own Python agents say more in `meta.reach`: a code, a finer kind, and whether they failed midway."""
    ours = meta.get("reach") if isinstance(meta, dict) else None
    if not isinstance(ours, dict):
        return Outcome(kind, cause=cause, did_not_happen=True, is_no=kind is Kind.REFUSED)
    code = ours["code"] if ours.get("code") in CODES else "agent_failed"
    finer = next((each for each in _FINER_KINDS if each == ours.get("kind")), None)
    wait_ms = ours.get("retry_after_ms")
    return Outcome(
        finer or kind,
        code,
        cause,
        did_not_happen=not ours.get("midway"),
        is_no=kind is Kind.REFUSED and not finer,
        retry_after_ms=max(wait_ms, 0) if isinstance(wait_ms, int) else None,
    )


def _said(body: bytes) -> str:
    try:
        reply = json.loads(body)
    except (ValueError, RecursionError):
        return short_text(" ".join(body[:200].decode(errors="replace").split()))
    return (
        short_text(reply.get("error") or reply.get("detail") or reply.get("message")) if isinstance(reply, dict) else ""
    )


def short_text(said: object) -> str:
    text = said if isinstance(said, str) else "" if said is None else json.dumps(said, ensure_ascii=False)
    return text[:_LONGEST_CAUSE].encode(errors="replace").decode()
