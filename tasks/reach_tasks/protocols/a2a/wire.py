"""One request to an A2A agent, in the version and binding that it speaks.

Messages are plain JSON here, because the SDK's own would turn every integer in the params and the result into a double.
"""

import json
import time
from dataclasses import dataclass, field
from urllib.parse import quote

from a2a.utils import errors
from a2a.utils.constants import VERSION_HEADER

from reach_routing.common.payload import Object, dumps
from reach_routing.fleet.discovery import printable
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks.files import references
from reach_tasks.protocols.a2a import old_rest
from reach_tasks.protocols.a2a.replies import as_object
from reach_tasks.protocols.call import AgentRequest, Call, Failed
from reach_tasks.protocols.http_transport import Answer, send

#: Each operation's name in 0.3, and its path in HTTP+JSON.
_OPERATIONS = {
    "SendMessage": ("message/send", "/message:send"),
    "GetTask": ("tasks/get", "/tasks/{}?historyLength=1"),
    "CancelTask": ("tasks/cancel", "/tasks/{}:cancel"),
}
_ERRORS = {code: error for error, code in errors.JSON_RPC_ERROR_CODE_MAP.items()}
_ERRORS_BY_NAME = {error.__name__: error for error in _ERRORS.values()}


class Refused(Failed):
    """The agent has answered with one of A2A's own errors."""

    def __init__(self, error: type[Exception] | None, message: object) -> None:
        self.error = error
        cause = f"{error.__name__ if error else 'error'}: {printable(str(message), 500)}"
        if error in (None, errors.InternalError, errors.InvalidAgentResponseError):
            super().__init__(Outcome(Kind.RETRYABLE, cause=cause))
        else:
            is_broken = error in (errors.VersionNotSupportedError, errors.MethodNotFoundError)
            super().__init__(Outcome(Kind.FINAL if is_broken else Kind.REFUSED, cause=cause, did_not_happen=True))


@dataclass(frozen=True)
class Interface:
    url: str
    version: str
    binding: str
    tenant: str
    #: Its card says that it streams.
    streams: bool
    read_at: float = field(default_factory=time.monotonic)

    @property
    def is_old(self) -> bool:
        return self.version == "0.3"

    def ask(self, outgoing: AgentRequest, operation: str, params: Object) -> Object:
        old_name, path = _OPERATIONS[operation]
        params = params | {"tenant": self.tenant} if self.tenant else params
        body: Object | None
        if self.binding == "JSONRPC":
            url = self.url
            body = {"jsonrpc": "2.0", "id": 1, "method": old_name if self.is_old else operation, "params": params}
        else:
            base = "/".join(filter(None, (self.url.rstrip("/"), "v1" if self.is_old else quote(self.tenant, safe=""))))
            url = base + path.format(quote(params.get("id", ""), safe=""))
            body = None if operation == "GetTask" else params
        headers = {VERSION_HEADER: self.version} | ({"Content-Type": "application/json"} if body else {})
        reply = exchange(outgoing, url, headers, body)
        if self.binding == "JSONRPC":
            return as_object(reply.get("result"))
        return old_rest.read(reply) if self.is_old else reply

    def send(self, call: Call, message: Object, text: str, data: Object | None) -> Object:
        """Gives a task or a message. The agent is asked not to wait for the task's end."""
        parts: list[Object] = [{"text": text}, *([] if data is None else [{"data": (data := call.with_files(data))}])]
        parts += [self._file_part(each) for each in references.found_in(data).values() if "url" in each]
        about = {"task_id": call.task.id, "step_id": call.step.id, "context": call.with_files(call.context)}
        about |= call.upload_url()
        message = message | {
            "role": "ROLE_USER",
            "parts": parts,
            "metadata": {"skillId": call.remote_name, "reach": about},
        }
        if self.is_old and self.binding != "JSONRPC":
            message = old_rest.written(message)
        elif self.is_old:
            message |= {
                "kind": "message",
                "role": "user",
                "parts": [part | {"kind": next(iter(part))} for part in parts],
            }
        # 0.2 requires the list of modes, where an empty one takes any.
        configuration = {"blocking": False, "acceptedOutputModes": []} if self.is_old else {"returnImmediately": True}
        reply = self.ask(call, "SendMessage", {"message": message, "configuration": configuration})
        return reply if self.is_old else as_object(reply.get("task") or reply.get("message"))

    def _file_part(self, file: Object) -> Object:
        if self.is_old:
            return {"file": {"uri": file["url"], "name": file["name"], "mimeType": file["media_type"]}}
        return {"url": file["url"], "filename": file["name"], "mediaType": file["media_type"]}


def exchange(outgoing: AgentRequest, url: str, headers: dict[str, str], body: Object | None = None) -> Object:
    answer = send(outgoing, url, outgoing.headers() | headers, dumps(body).encode() if body else None)
    if not isinstance(answer, Answer):
        raise _error_in(_json(answer.body)) or Failed(answer)
    reply = as_object(_json(answer.body))
    if reply.get("error"):
        raise _error_in(reply) or Refused(None, reply["error"])
    return reply


def _error_in(reply: object) -> Refused | None:
    """JSON-RPC gives an error's code, and HTTP+JSON its reason, or in 0.3 its name."""
    match reply:
        case {"jsonrpc": _, "error": {"code": int(code)} as error} if code in _ERRORS:
            return Refused(_ERRORS[code], error.get("message"))
        case {"type": str(name), "message": message} if name in _ERRORS_BY_NAME:
            return Refused(_ERRORS_BY_NAME[name], message)
        case {"error": {"details": list(details)} as error}:
            reasons = [each.get("reason") for each in details if isinstance(each, dict)]
            for reason, known in errors.A2A_REASON_TO_ERROR.items():
                if reason in reasons:
                    return Refused(known, error.get("message"))
    return None


def _json(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None
