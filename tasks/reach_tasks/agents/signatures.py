"""A tool's signature: the schemas that its type hints give, and the conversions between them and JSON."""

import inspect
from collections.abc import Mapping, Sequence
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Never, NoReturn, Union, Unpack, get_args, get_origin

from pydantic import BaseModel, ConfigDict, JsonValue, create_model

from reach_routing.common.payload import Object, dumps, encode
from reach_routing.model.schemas import ACCEPTS, DRAFT
from reach_tasks.agents.agent import TOOL, Context
from reach_tasks.agents.hint_schemas import Describing, accepted
from reach_tasks.agents.hints import Hints
from reach_tasks.settings import settings

_SCALARS = (Any, object, JsonValue, NoneType, bool, int, float, str)
_PLAIN = (*_SCALARS, list, tuple, ..., Sequence, dict, Mapping, Union, UnionType)


class Signature:
    def __init__(self, attribute: str, function: Any, has_self: bool) -> None:
        self.attribute, self.is_async = attribute, inspect.iscoroutinefunction(function)
        hints = Hints(function)
        parameters = list(inspect.signature(function).parameters.values())[has_self:]
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self.context_name = next((p.name for p in parameters if _is_context(p, hints.of(p.name))), None)
        rest = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
        named = [
            p for p in parameters if p.name != self.context_name and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        self.names = {_field_name(p.name): p.name for p in named}
        fields: dict[str, Any] = {
            _field_name(p.name): hints.of(p.name) if p.default is p.empty else (hints.of(p.name), p.default)
            for p in named
        }
        config = ConfigDict(extra="allow" if rest else "forbid", alias_generator=lambda key: self.names.get(key, key))
        self._params = hints.codec(create_model(attribute, __config__=config, __module__=function.__module__, **fields))
        self._rest = rest and hints.codec(_as_one_mapping(hints.of(rest.name)))
        result = Any if hints.of("return") in (NoReturn, Never) else hints.of("return")
        self._result = hints.codec(result)
        #: Whether the result's hint has types that JSON lacks, so that the result needs converting.
        self.converts = not _is_plain(result)
        takes = self._params.adapter.json_schema(schema_generator=Describing)
        takes[ACCEPTS] = accepted(self._params.adapter.core_schema)
        returns = self._result.adapter.json_schema(mode="serialization", schema_generator=Describing)
        self.capability = {
            "description": (inspect.getdoc(function) or "").partition("\n\n")[0],
            "input_schema": None if rest and not named else takes,
            "output_schema": {"$schema": DRAFT} | returns if returns else None,
        } | getattr(function, TOOL)

    def arguments(self, params: Object) -> Object:
        parsed = self._params.read(params)
        rest = self._rest.read(parsed.model_extra) if self._rest else {}
        return dict(rest) | {name: getattr(parsed, key) for key, name in self.names.items()}

    def call(self, agent: object, arguments: Object, context: Context) -> Any:
        given = arguments | ({self.context_name: context} if self.context_name else {})
        in_place = [given.pop(name) for name in self._positional]
        return getattr(agent, self.attribute)(*in_place, **given)

    def as_json(self, result: Any) -> Any:
        converted, checked = self._result.write(result), self._result.with_every_nan(result)
        try:
            dumps(checked)
        except ValueError:  # `encode` gives the path to the NaN
            encode(checked, "result", settings(), "invalid_result", "max_gather_bytes")
        return converted


def _is_context(parameter: inspect.Parameter, hint: Any) -> bool:
    bare = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    return bare in (Context, Context | None) or (parameter.name == "ctx" and parameter.annotation is parameter.empty)


def _field_name(name: str) -> str:
    """A param may be called `schema`, `json` or `_id`, and a model's field may not."""
    return f"param {name}" if name.startswith(("_", "model_")) or name in (*dir(BaseModel), "Config") else name


def _as_one_mapping(hint: Any) -> Any:
    """The type of the whole `**kwargs` dict, from its hint."""
    return get_args(hint)[0] if get_origin(hint) is Unpack else GenericAlias(dict, (str, hint))


def _is_plain(hint: Any) -> bool:
    """Whether the hint uses only JSON's types."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind is Annotated:
        return _is_plain(parts[0]) and not any(hasattr(each, "__get_pydantic_core_schema__") for each in parts[1:])
    has_other_keys = kind in (dict, Mapping) and parts[:1] not in ((), (str,), (Any,))
    return kind in _PLAIN and not has_other_keys and all(map(_is_plain, parts))
