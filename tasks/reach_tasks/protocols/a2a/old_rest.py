"""A2A 0.3 over HTTP+JSON, whose messages and parts are spelt otherwise than over JSON-RPC."""

from typing import Any

from reach_routing.common.payload import Object
from reach_tasks.protocols.a2a.replies import as_object

_FILE_KEYS = {"uri": "fileWithUri", "bytes": "fileWithBytes"}


def written(message: Object) -> Object:
    rest = {key: value for key, value in message.items() if key != "parts"}
    return rest | {"content": [_written_part(part) for part in message["parts"]]}


def read(reply: Object) -> Object:
    """The task or the message in it, as JSON-RPC would give it."""
    found = _with_parts(as_object(reply.get("task") or reply.get("message") or reply))
    for key in ("artifacts", "history"):
        if isinstance(found.get(key), list):
            found[key] = [_with_parts(each) for each in found[key]]
    if isinstance(status := found.get("status"), dict):
        state = str(status.get("state")).replace("CANCELLED", "CANCELED")
        found["status"] = status | {"state": state, "message": _with_parts(status.get("message"))}
    return as_object(found)


def _written_part(part: Object) -> Object:
    if "file" in part:
        return {"file": {_FILE_KEYS.get(key, key): value for key, value in part["file"].items()}}
    return {"data": part} if "data" in part else part


def _with_parts(holder: Any) -> Any:
    if isinstance(holder, dict) and isinstance(parts := holder.get("content", holder.get("parts")), list):
        return holder | {"parts": [_read_part(as_object(part)) for part in parts]}
    return holder


def _read_part(part: Object) -> Object:
    match part:
        case {"kind": _}:  # some servers answer in JSON-RPC's spelling
            return part
        case {"data": dict(wrapper)}:
            return part | {"data": wrapper.get("data", {})}
        case {"file": dict(file)}:
            usual = {theirs: ours for ours, theirs in _FILE_KEYS.items()}
            return part | {"file": {usual.get(key, key): value for key, value in file.items()}}
    return part
