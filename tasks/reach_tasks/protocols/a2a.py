"""`protocol: a2a`: send a message, and follow the task that it starts.

The SDK reads the agent's card. Messages are plain JSON here, because the SDK's own would turn every integer in the
params and the result into a double.
"""

import hashlib
import json
import time
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard
from a2a.utils import errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from google.protobuf.json_format import ParseError

from reach_routing import outcomes
from reach_routing.fleets.discovery import Listed, Listing, printable
from reach_routing.outcomes import Kind, Outcome
from reach_routing.payload import Object, dumps
from reach_routing.steps import Remote
from reach_tasks.protocols.call import Call, Errand, Failed, Protocol
from reach_tasks.protocols.posting import Answer, send_to_agent

#: Versions and bindings, best first.
SPOKEN = (("1.0", "JSONRPC"), ("1.0", "HTTP+JSON"), ("0.3", "JSONRPC"))
#: Each operation's name in 0.3, and its path in HTTP+JSON.
_OPERATIONS = {
    "SendMessage": ("message/send", "/message:send"),
    "GetTask": ("tasks/get", "/tasks/{}?historyLength=1"),
    "CancelTask": ("tasks/cancel", "/tasks/{}:cancel"),
}
_ERRORS = {code: error for error, code in errors.JSON_RPC_ERROR_CODE_MAP.items()}
_LONGEST_ID, _LONGEST_NOTE = 1024, 2000
_KEPT_S, _AWAIT_ID_S = 30, 5


class _Refused(Failed):
    """The agent has answered with one of A2A's own errors."""

    def __init__(self, error: type[Exception] | None, message: object) -> None:
        self.error = error
        cause = f"{error.__name__ if error else 'error'}: {printable(str(message), 500)}"
        if error in (None, errors.InternalError, errors.InvalidAgentResponseError):
            super().__init__(Outcome(Kind.RETRYABLE, cause=cause))
        else:
            kind = (
                Kind.FINAL if error in (errors.VersionNotSupportedError, errors.MethodNotFoundError) else Kind.REFUSED
            )
            super().__init__(Outcome(kind, cause=cause, did_not_happen=True))


@dataclass(frozen=True)
class _Interface:
    url: str
    version: str
    binding: str
    tenant: str
    read_at: float = field(default_factory=time.monotonic)

    @property
    def is_old(self) -> bool:
        return self.version == "0.3"

    def ask(self, errand: Errand, operation: str, params: Object) -> Object:
        old_name, path = _OPERATIONS[operation]
        params = params | {"tenant": self.tenant} if self.tenant else params
        body: Object | None
        if self.binding == "JSONRPC":
            url = self.url
            body = {"jsonrpc": "2.0", "id": 1, "method": old_name if self.is_old else operation, "params": params}
        else:
            base = "/".join(filter(None, (self.url.rstrip("/"), quote(self.tenant, safe=""))))
            url = base + path.format(quote(params.get("id", ""), safe=""))
            body = None if operation == "GetTask" else params
        headers = {VERSION_HEADER: self.version} | ({"Content-Type": "application/json"} if body else {})
        reply = _exchange(errand, url, headers, body)
        return _object(reply.get("result")) if self.binding == "JSONRPC" else reply

    def send(self, call: Call, message: Object, text: str, data: Object | None) -> Object:
        """Gives a task or a message. The agent is asked not to wait for the task's end."""
        parts: list[Object] = [{"text": text}, *([] if data is None else [{"data": data}])]
        about = {"task_id": call.task.id, "step_id": call.step.id, "context": call.context}
        message = message | {
            "role": "ROLE_USER",
            "parts": parts,
            "metadata": {"skillId": call.remote_name, "reach": about},
        }
        if self.is_old:
            message |= {
                "kind": "message",
                "role": "user",
                "parts": [part | {"kind": next(iter(part))} for part in parts],
            }
        configuration = {"blocking": False} if self.is_old else {"returnImmediately": True}
        reply = self.ask(call, "SendMessage", {"message": message, "configuration": configuration})
        return reply if self.is_old else _object(reply.get("task") or reply.get("message"))


class Caller(Protocol):
    has_remote_work = True

    def __init__(self) -> None:
        self._interfaces: dict[str | None, _Interface] = {}

    def discover(self, errand: Errand) -> Listing:
        card = _agent_card(errand)
        self._interfaces[errand.card.endpoint], warnings = _best_interface(card, errand.card.endpoint or "")
        skills = [
            Listed(name=skill.id, description=skill.description or skill.name, examples=list(skill.examples))
            for skill in card.skills
        ]
        return Listing(skills, warnings)

    def __call__(self, call: Call) -> Outcome:
        interface, remote = self._interface(call), call.step.remote
        if remote is None:
            text = _lone_text(call.params) if call.params.keys() <= {"request", "text"} else None
            message = {"messageId": _message_id(call, call.task.state.round)}
            call.spare(_AWAIT_ID_S)
            return _outcome(
                interface.send(call, message, text or dumps(call.params), None if text else call.params), None
            )
        task = self._task(call, remote)
        if remote.question and remote.question == _question(task):
            answer = {name: call.params[name] for name in remote.edited if name in call.params} or call.params
            message = {"messageId": _message_id(call, remote.id, remote.question), "taskId": remote.id}
            message |= {"contextId": task["contextId"]} if task.get("contextId") else {}
            try:
                task = interface.send(call, message, _lone_text(answer) or dumps(answer), call.params)
            except _Refused as refused:
                if refused.error is not errors.UnsupportedOperationError:
                    raise
                task = self._task(call, remote)  # it may have ended meanwhile, on an answer sent before
                if _question(task) == remote.question:
                    raise
        return _outcome(task, remote)

    def look(self, errand: Errand, remote: Remote) -> Outcome:
        return _outcome(self._task(errand, remote), remote)

    def cancel(self, errand: Errand, remote: Remote) -> None:
        try:
            self._interface(errand).ask(errand, "CancelTask", {"id": remote.id})
        except _Refused as refused:
            if refused.outcome.kind is not Kind.REFUSED:  # else it has ended, is gone, or cannot be cancelled
                raise

    def _task(self, errand: Errand, remote: Remote) -> Object:
        try:
            return self._interface(errand).ask(errand, "GetTask", {"id": remote.id, "historyLength": 1})
        except _Refused as refused:
            if refused.error is not errors.TaskNotFoundError:
                raise
        cause = "the agent no longer knows the task that it had started"
        raise Failed(Outcome(Kind.RETRYABLE, cause=cause, remote=Remote(id=remote.id, ended=True)))

    def _interface(self, errand: Errand) -> _Interface:
        """It is kept only so long, since another worker may be the one that sees the agent's card change."""
        endpoint = errand.card.endpoint
        if endpoint not in self._interfaces or time.monotonic() > self._interfaces[endpoint].read_at + _KEPT_S:
            try:
                self.discover(errand)
            except Failed as failed:
                raise Failed(replace(failed.outcome, did_not_happen=True)) from None
        return self._interfaces[endpoint]


def _exchange(errand: Errand, url: str, headers: dict[str, str], body: Object | None = None) -> Object:
    answer = send_to_agent(errand, url, errand.headers() | headers, dumps(body).encode() if body else None)
    if not isinstance(answer, Answer):
        raise _error_in(_json(answer.body)) or Failed(answer)
    reply = _object(_json(answer.body))
    if reply.get("error"):
        raise _error_in(reply) or _Refused(None, reply["error"])
    return reply


def _error_in(reply: object) -> _Refused | None:
    """JSON-RPC gives an error's code, and HTTP+JSON its reason."""
    match reply:
        case {"jsonrpc": _, "error": {"code": int(code)} as error} if code in _ERRORS:
            return _Refused(_ERRORS[code], error.get("message"))
        case {"error": {"details": list(details)} as error}:
            reasons = [each.get("reason") for each in details if isinstance(each, dict)]
            for reason, known in errors.A2A_REASON_TO_ERROR.items():
                if reason in reasons:
                    return _Refused(known, error.get("message"))
    return None


def _agent_card(errand: Errand) -> AgentCard:
    """The endpoint may be the card's own URL, the URL that the card is under, or any URL of the same site."""
    endpoint = urlsplit(errand.card.endpoint or "")
    under = endpoint._replace(path=endpoint.path.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH).geturl()
    at_root = endpoint._replace(path=AGENT_CARD_WELL_KNOWN_PATH).geturl()
    first, second = (endpoint.geturl(),) * 2 if endpoint.path.endswith(".json") else (under, at_root)
    headers = {VERSION_HEADER: SPOKEN[0][0], "Accept": "application/json"}
    try:
        try:
            found = _exchange(errand, first, headers)
        except Failed as failed:
            if second == first or failed.outcome.code != "agent_failed":
                raise
            found = _exchange(errand, second, headers)
        return parse_agent_card(found)
    except Failed as failed:
        raise Failed(replace(failed.outcome, cause=f"its agent card: {failed.outcome.cause}")) from None
    except (ParseError, ValueError, TypeError, RecursionError) as error:
        raise Failed(outcomes.invalid(f"its agent card is not valid: {printable(str(error), 200)}")) from None


def _best_interface(card: AgentCard, endpoint: str) -> tuple[_Interface, list[str]]:
    """Calls carry secrets and params, so they go to the endpoint's origin, whatever origin the agent names."""
    offered = [(".".join(each.protocol_version.split(".")[:2]), each) for each in card.supported_interfaces]
    usable = [
        (v, each)
        for v, binding in SPOKEN
        for at, each in offered
        if (at or "1.0", each.protocol_binding) == (v, binding)
    ]
    if not usable:
        theirs = ", ".join(f"{each.protocol_version} over {each.protocol_binding}" for _, each in offered[:5])
        ours = ", ".join(" over ".join(each) for each in SPOKEN)
        said = f"it speaks A2A {printable(theirs, 200)}" if theirs else "its agent card names no interface"
        raise Failed(outcomes.invalid(f"{said}; Reach speaks {ours}"))
    version, best = usable[0]
    try:
        ours_at, named = urlsplit(endpoint), urlsplit(urljoin(endpoint, best.url))
        if not (best.url.isprintable() and len(best.url) <= 2048):
            raise ValueError
    except ValueError:
        raise Failed(outcomes.invalid("the URL on its agent card is not one")) from None
    url = named._replace(scheme=ours_at.scheme, netloc=ours_at.netloc).geturl()
    warnings = [f"its agent card names {best.url[:200]}, on another origin; Reach calls {url[:200]}"]
    return _Interface(url, version, best.protocol_binding, best.tenant), warnings * (url != named.geturl())


def _outcome(reply: Object, known: Remote | None) -> Outcome:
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
        return Outcome(kind, cause=cause, did_not_happen=state == "rejected", remote=ended)
    # A question that has been answered can still show for a moment.
    if (question := _question(reply)) and question != (known and known.question):
        asked = Remote(id=task_id, question=question)
        return Outcome(Kind.HANDOVER, cause=note or state.replace("_", "-"), did_not_happen=True, remote=asked)
    return Outcome(Kind.DEFERRED, remote=known or Remote(id=task_id))


def _state(task: Object) -> str:
    """1.0 spells TASK_STATE_INPUT_REQUIRED, and 0.3 input-required."""
    return str(_object(task.get("status")).get("state")).lower().removeprefix("task_state_").replace("-", "_")


def _question(task: Object) -> str | None:
    """Tells one wait for a person from the next."""
    if _state(task) not in ("input_required", "auth_required"):
        return None
    return hashlib.sha256(json.dumps(task["status"], sort_keys=True).encode()).hexdigest()[:16]


def _message_id(call: Call, *occasion: object) -> str:
    """The same for every try at one message, so that an agent can tell a repeat."""
    return hashlib.sha256(dumps([call.idempotency_key, *occasion]).encode()).hexdigest()[:32]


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


def _lone_text(params: Object) -> str | None:
    [value] = params.values() if len(params) == 1 else [None]
    return value if isinstance(value, str) else None


def _parts(holder: object) -> list[Object]:
    parts = holder.get("parts") if isinstance(holder, dict) else None
    return [_object(part) for part in parts] if isinstance(parts, list) else []


def _json(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _object(value: object) -> Object:
    if not isinstance(value, dict):
        raise Failed(outcomes.invalid("the reply is not A2A"))
    return value
