"""Files for MCP and A2A clients. They come inline, for a param that takes a file, and leave as links."""

import base64
import binascii
import hashlib
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import unquote

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_tasks.files import contents, references

#: Where the client of this request finds the gateway.
gateway_url: ContextVar[str] = ContextVar("gateway URL", default="")
_DATA_URL = {
    "type": "string",
    "pattern": "^data:",
    "description": "A small file, as data:MEDIA_TYPE;name=NAME;base64,CONTENT",
}


class Link(NamedTuple):
    url: str
    name: str
    media_type: str
    size: int | None


def links_in(result: Any, result_json: str) -> list[Link]:
    """Download links for a result's files, which need the caller's token. `result_json` allows a cheap first test."""
    if not references.may_be_in(result_json):
        return []
    return [
        Link(
            f"{gateway_url.get()}/v1/files/{file_id}",
            str(each.get("name", "file")),
            str(each.get("media_type", contents.ANY_BYTES)),
            size if type(size := each.get("size")) is int else None,
        )
        for file_id, each in references.found_in(result).items()
        if contents.is_id(file_id)
    ]


def id_in(url: str) -> str | None:
    """The file id in a link from `links_in`, whatever its host."""
    base, _, file_id = url.rpartition("/v1/files/")
    return file_id if base and contents.is_id(file_id) else None


def file_params(schema: Object) -> dict[str, bool]:
    """The params that take a file, and whether each takes a list of them."""
    found = {}
    for name, shape in schema.get("properties", {}).items():
        for each in shape.get("anyOf", [shape]) if isinstance(shape, dict) else ():
            if _is_file(each) or (isinstance(each, dict) and _is_file(each.get("items"))):
                found[name] = not _is_file(each)
    return found


def _is_file(schema: object) -> bool:
    return isinstance(schema, dict) and references.KEY in schema.get("required", ())


def with_data_urls(schema: Object) -> Object:
    """The schema for an MCP client, which has no other way to send a file."""
    wider = {
        name: {"anyOf": [schema["properties"][name], {"type": "array", "items": _DATA_URL} if is_list else _DATA_URL]}
        for name, is_list in file_params(schema).items()
    }
    return schema | {"properties": schema["properties"] | wider} if wider else schema


def store_data_urls(arguments: Object, schema: Object, caller: Caller) -> Object:
    def stored(value: Any) -> Any:
        if not (isinstance(value, str) and value.startswith("data:")):
            return value
        head, _, content = value.removeprefix("data:").partition(",")
        media_type, *options = head.split(";")
        if options[-1:] != ["base64"]:
            raise ReachError("invalid_params", "a file should be given as data:MEDIA_TYPE;name=NAME;base64,CONTENT")
        name = next((unquote(each.removeprefix("name=")) for each in options if each.startswith("name=")), "")
        return store_inline(content, name, media_type, caller)

    given = {name: arguments[name] for name in file_params(schema).keys() & arguments.keys()}
    return arguments | {name: [*map(stored, it)] if isinstance(it, list) else stored(it) for name, it in given.items()}


def store_inline(encoded: str, name: str, media_type: str, caller: Caller) -> Object:
    """Stores an inline file. Its id is a hash of its content, so that a repeated request gives the same task."""
    try:
        content = base64.b64decode(encoded, validate=True)
    except (binascii.Error, ValueError):
        raise ReachError("invalid_params", "a file's content is not base64") from None
    file_id = hashlib.sha256(ascii((caller.owner, name, media_type)).encode() + content).hexdigest()[:32]
    return contents.save([content], name or "file", media_type, caller.owner, file_id).reference


def with_parts(params: Object, parts: list[Object], schema: Object, caller: Caller) -> Object | None:
    """A2A's file parts, in order, as the missing params that take files. None if the schema has no such param."""
    missing = {name: is_list for name, is_list in file_params(schema).items() if name not in params}
    if not missing:
        return None
    if len(parts) > len(missing) and not any(missing.values()):
        raise ReachError("invalid_params", f"the message has {len(parts)} files, for only: {', '.join(missing)}")
    files, filled = [_from_part(each, caller) for each in parts], dict(params)
    for name in sorted(missing, key=missing.__getitem__):
        if files:
            filled[name], files = (files, []) if missing[name] else (files[0], files[1:])
    return filled


def _from_part(part: Object, caller: Caller) -> Object:
    if "raw" in part:
        return store_inline(part["raw"], part.get("filename", ""), part.get("mediaType", ""), caller)
    if file_id := id_in(part["url"]):
        return {references.KEY: file_id}
    raise ReachError("invalid_params", "Reach fetches no URL; send the file as `raw`, or upload it to POST /v1/files")
