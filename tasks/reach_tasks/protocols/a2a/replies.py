"""What an A2A task or message means for an attempt."""

import hashlib
import json
from typing import Any

from reach_routing.common.payload import Object
from reach_routing.fleet.discovery import printable
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Remote
from reach_tasks.protocols.call import Failed

_LONGEST_ID, _LONGEST_NOTE = 1024, 2000


def outcome_of(reply: Object, known: Remote | None) -> Outcome:
    """From a task, or from a message that answers at once."""
    if "status" not in reply and "parts" in reply:
        return Outcome(Kind.SUCCESS, result=_result(_parts(reply)), remote=known and Remote(id=known.id, ended=True))
    task_id = known.id if known else reply.get("id")
    if not (isinstance(task_id, str) and 0 < len(task_id) <= _LONGEST_ID and task_id.isprintable()):
        return outcomes.invalid("the reply is neither a message nor a task with a usable id")
    state, said = _state(reply), _parts(reply["status"].get("message"))
    note = printable(_text(said) or (json.dumps(_result(said)) if said else ""), _LONGEST_NOTE)
    ended = Remote(id=task_id, ended=True)
    if state == "completed":
        artifacts = (
            list(filter(None, map(_parts, listed))) if isinstance(listed := reply.get("artifacts"), list) else []
        )
        return Outcome(Kind.SUCCESS, result=_result(*artifacts or [said or _last_words(reply)]), remote=ended)
    if state in ("failed", "rejected", "canceled"):
        cause = f"its task ended as {state}: {note[:500]}".rstrip(": ")
        kind = Kind.FINAL if state == "failed" else Kind.REFUSED
        return Outcome(kind, cause=cause, did_not_happen=state == "rejected", is_no=kind is Kind.REFUSED, remote=ended)
    # A question that has been answered can still show for a moment.
    if (question := question_of(reply)) and question != (known and known.question):
        asked = Remote(id=task_id, question=question)
        return Outcome(Kind.HANDOVER, cause=note or state.replace("_", "-"), did_not_happen=True, remote=asked)
    return Outcome(Kind.DEFERRED, remote=known or Remote(id=task_id))


def chunks_of(task: Object) -> list[Any]:
    """Each update of an artifact adds its parts to the task, so these are the updates so far."""
    listed = task.get("artifacts")
    parts = [part for each in listed for part in _parts(each)] if isinstance(listed, list) else []
    return [part["text"] if "text" in part else part.get("data", part) for part in parts]


def _state(task: Object) -> str:
    """1.0 spells TASK_STATE_INPUT_REQUIRED, and 0.3 input-required."""
    return str(as_object(task.get("status")).get("state")).lower().removeprefix("task_state_").replace("-", "_")


def question_of(task: Object) -> str | None:
    """A hash that identifies the question which the task is asking; None if it asks none."""
    if _state(task) not in ("input_required", "auth_required"):
        return None
    return hashlib.sha256(json.dumps(task["status"], sort_keys=True).encode()).hexdigest()[:16]


def _last_words(task: Object) -> list[Object]:
    match task.get("history"):
        case [*_, {"role": "ROLE_AGENT" | "agent"} as message]:
            return _parts(message)
    return []


def _result(*artifacts: list[Object]) -> Any:
    parts, text = [part for each in artifacts for part in each], "\n".join(filter(None, map(_text, artifacts)))
    if len(parts) == 1 and "data" in parts[0]:
        return parts[0]["data"]
    return {"text": text} | ({} if all("text" in part for part in parts) else {"parts": parts})


def _text(parts: list[Object]) -> str:
    """A streamed text comes as many parts, cut anywhere."""
    return "".join(part["text"] for part in parts if isinstance(part.get("text"), str))


def _parts(holder: object) -> list[Object]:
    parts = holder.get("parts") if isinstance(holder, dict) else None
    return [as_object(part) for part in parts] if isinstance(parts, list) else []


def as_object(value: object) -> Object:
    if not isinstance(value, dict):
        raise Failed(outcomes.invalid("the reply is not A2A"))
    return value
