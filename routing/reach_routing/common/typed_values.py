"""Python's typed values as JSON, and back: as pydantic has them, except that `bytes` are base64."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

from pydantic import BaseModel, EncodedBytes, PydanticUserError, TypeAdapter
from pydantic._internal import _generate_schema
from pydantic_core import (
    PydanticSerializationUnexpectedValue,
    SchemaSerializer,
    SchemaValidator,
    core_schema,
    to_jsonable_python,
)

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import Limits
from reach_routing.common.payload import dumps, encode

# pydantic refuses `typing.TypedDict` on 3.11, where all that it lacks is a way to inherit a base's pydantic config.
_generate_schema._SUPPORTS_TYPEDDICT = True

_SCALARS = (UUID, date, time, timedelta, Decimal, Enum)
#: Keys of a core schema that hold the user's data, not more schemas.
_DATA = ("default", "expected", "members", "metadata", "config", "custom_error_context")


class Codec:
    """Reads and writes the values of one type hint."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self.adapter = adapter
        self._validator: Any = adapter.validator
        self._serializer = adapter.serializer
        schema = _with_base64(adapter.core_schema)
        if schema is not adapter.core_schema:  # each model's ready-made validator would read its bytes as UTF-8
            self._validator = SchemaValidator(schema, _use_prebuilt=False)
            self._serializer = SchemaSerializer(schema, _use_prebuilt=False)

    def read(self, value: Any) -> Any:
        """Validates from JSON text, since only in JSON mode does a strict model accept a date as text."""
        return self._validator.validate_json(dumps(value))

    def write(self, value: Any, *, round_trip: bool = False) -> Any:
        return self._serializer.to_python(value, mode="json", by_alias=True, round_trip=round_trip, warnings=False)

    def with_every_nan(self, value: Any) -> Any:
        """For checking: `write` turns a NaN into null wherever no hint says `float`."""
        with suppress(TypeError):  # a set of models has no form in Python's mode
            plain = self._serializer.to_python(value, by_alias=True, warnings=False)
            return to_jsonable_python(plain, inf_nan_mode="constants", bytes_mode="hex", fallback=lambda _: None)
        return None


codec_of: Callable[[type], Codec] = lru_cache(256)(lambda kind: Codec(TypeAdapter(kind)))


def encode_typed(value: Any, name: str, limits: Limits, code: str = "invalid_params") -> tuple[Any, str]:
    """Like `encode`, but takes typed values too. Returns the plain value (`value` if unchanged) and its text."""
    with suppress(ReachError):
        return value, encode(value, name, limits, code)
    value = as_plain(value)
    return value, encode(value, name, limits, code)


def as_plain(value: Any) -> Any:
    """With JSON in place of each UUID, date, time, Decimal, Enum, dataclass and model. `encode` refuses the rest."""
    seen: dict[int, Any] = {}  # a value that repeats itself is converted once

    def convert(each: Any) -> Any:
        if not isinstance(each, dict | list | tuple):
            return _one_as_plain(each)
        if id(each) not in seen:
            seen[id(each)] = each
            if isinstance(each, dict):
                plain = {_one_as_plain(key) if isinstance(key, _SCALARS) else key: convert(each[key]) for key in each}
                seen[id(each)] = plain if len(plain) == len(each) else each
            else:
                seen[id(each)] = [convert(member) for member in each]
        return seen[id(each)]

    with suppress(RecursionError, TypeError):  # too deep, or a key that became a list
        return convert(value)
    return value


def _one_as_plain(value: Any) -> Any:
    with suppress(ValueError):
        if isinstance(value, _SCALARS):
            return to_jsonable_python(value, inf_nan_mode="constants")
        if isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type)):
            with suppress(PydanticUserError):  # a dataclass whose hints pydantic cannot use
                codec = codec_of(type(value))
                written, checked = codec.write(value), codec.with_every_nan(value)
                with suppress(ValueError):
                    dumps(checked)
                    return written
                return checked  # so that `encode` gives the path to its NaN
            return to_jsonable_python(value, inf_nan_mode="constants")
    return value


def _with_base64(node: Any) -> Any:
    """A core schema whose bytes are base64, unless they name an encoding. It is `node` itself if it has none."""
    if type(node) in (list, tuple):
        members = [_with_base64(each) for each in node]
        return type(node)(members) if any(new is not old for new, old in zip(members, node, strict=True)) else node
    if not isinstance(node, dict):
        return node
    is_schema = isinstance(node.get("type"), str)  # not a mapping of fields
    if is_schema and _names_an_encoding(node):
        return node
    if is_schema and node["type"] == "bytes":
        written = core_schema.plain_serializer_function_ser_schema(_to_base64, when_used="json")
        bare = {key: each for key, each in node.items() if key != "ref"}
        return core_schema.no_info_before_validator_function(
            _from_base64, bare, ref=node.get("ref"), serialization=node.get("serialization", written)
        )
    parts = {key: each if is_schema and key in _DATA else _with_base64(each) for key, each in node.items()}
    return parts if any(parts[key] is not node[key] for key in node) else node


def _names_an_encoding(node: dict[str, Any]) -> bool:
    validator = node["function"].get("function") if isinstance(node.get("function"), dict) else None
    is_configured = node.get("config", {}).keys() & {"val_json_bytes", "ser_json_bytes"}
    return bool(is_configured) or isinstance(getattr(validator, "__self__", None), EncodedBytes)


def _from_base64(value: Any) -> Any:
    """Either alphabet, with or without padding and line breaks."""
    if not isinstance(value, str):
        return value
    text = "".join(value.split()).rstrip("=")
    try:
        return b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise ValueError("should be base64") from None


def _to_base64(value: Any) -> Any:
    if not isinstance(value, bytes | bytearray):
        raise PydanticSerializationUnexpectedValue("not bytes")  # a union then tries its next member
    return b64encode(value).decode()
