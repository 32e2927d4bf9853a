"""A tool's signature: the schemas that its type hints give, and the conversions between them and JSON."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, JsonValue, TypeAdapter, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from reach_routing.common.payload import Object, dumps, encode, with_whole_characters
from reach_tasks.agents.agent import TOOL, Context
from reach_tasks.settings import settings

_DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_SCALARS = (Any, object, JsonValue, NoneType, bool, int, float, str)
_PLAIN = (*_SCALARS, list, tuple, ..., Sequence, dict, Mapping, Union, UnionType)


class Signature:
    def __init__(self, attribute: str, function: Any, has_self: bool) -> None:
        self.attribute, self.is_async = attribute, inspect.iscoroutinefunction(function)
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())[has_self:]
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self.context_name = next(
            (
                p.name
                for p in parameters
                if hints.get(p.name) in (Context, Context | None) or (p.name == "ctx" and p.name not in hints)
            ),
            None,
        )
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        named = [
            p for p in parameters if p.name != self.context_name and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        # Fields go by number and alias, so that a param may be called `schema`, `json` or `model_config`.
        self.names = {f"field_{index}": p.name for index, p in enumerate(named)}
        fields: dict[str, Any] = {
            key: _field(p, hints.get(p.name, Any)) for key, p in zip(self.names, named, strict=True)
        }
        self.params = create_model(attribute, __config__=ConfigDict(extra="allow" if takes_any else "forbid"), **fields)
        self.result: TypeAdapter[Any] = TypeAdapter(hints.get("return", Any))
        returns = self.result.json_schema(mode="serialization")
        # Only a declared structure (a model, a date) is converted; in a plain dict, what is not JSON is a fault.
        self.converts = not _is_plain(hints.get("return", Any))
        self.capability = {
            "description": (inspect.getdoc(function) or "").partition("\n\n")[0],
            "input_schema": None if takes_any and not named else self.params.model_json_schema(),
            "output_schema": _DRAFT | returns if returns else None,
        } | getattr(function, TOOL)

    def arguments(self, params: Object) -> Object:
        parsed = self.params.model_validate_json(dumps(params))  # only so does a strict model take a date as text
        return {name: getattr(parsed, key) for key, name in self.names.items()} | (parsed.model_extra or {})

    def call(self, agent: object, arguments: Object, context: Context) -> Any:
        given = arguments | ({self.context_name: context} if self.context_name else {})
        in_place = [given.pop(name) for name in self._positional]
        return getattr(agent, self.attribute)(*in_place, **given)

    def as_json(self, result: Any) -> Any:
        converted = self.result.dump_python(result, mode="json", by_alias=True, warnings=False)
        with suppress(TypeError):  # a set of models has no form in Python's mode
            # JSON mode turns a NaN into null wherever no hint says `float`, so look for one in the other mode.
            plain = self.result.dump_python(result, by_alias=True, warnings=False)
            plain = to_jsonable_python(plain, inf_nan_mode="constants", bytes_mode="hex", fallback=lambda _: None)
            encode(with_whole_characters(plain) or plain, "result", settings(), "invalid_result", "max_gather_bytes")
        return converted


def _is_plain(hint: Any) -> bool:
    """Whether it names only what JSON has."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind is Annotated:
        return _is_plain(parts[0])
    has_other_keys = kind in (dict, Mapping) and parts[:1] not in ((), (str,), (Any,))
    return kind in _PLAIN and not has_other_keys and all(map(_is_plain, parts))


def _field(parameter: inspect.Parameter, hint: Any) -> tuple[Any, Any]:
    alias = Annotated[hint, Field(alias=parameter.name)]
    if isinstance(parameter.default, FieldInfo):
        return alias, parameter.default
    return alias, ... if parameter.default is parameter.empty else parameter.default
