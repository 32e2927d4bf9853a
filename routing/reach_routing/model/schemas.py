"""Input and output schemas: full JSON Schema, or the short form that expands to it."""

import json
from itertools import islice
from typing import Any

import jsonschema_rs

from reach_routing.common.errors import Mistake, spell, suggest
from reach_routing.common.payload import Object

DRAFT = "https://json-schema.org/draft/2020-12/schema"
#: In a full schema: a looser one that values are checked by, as a Python tool's hints give.
ACCEPTS = "x-accepts"
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_KEYWORDS = frozenset(
    """$comment $ref additionalProperties allOf anyOf const contains default deprecated description enum examples
    exclusiveMaximum exclusiveMinimum format items maxItems maxLength maxProperties maximum minItems minLength
    minProperties minimum multipleOf not oneOf pattern patternProperties prefixItems properties propertyNames
    required title type uniqueItems""".split()
)
_DECLARE_ELSEWHERE = frozenset("$ref allOf anyOf dependentSchemas if oneOf patternProperties".split())


class Schema:
    def __init__(self, written: Object, *, closed: bool) -> None:
        """`closed` makes the short form refuse fields that it does not declare."""
        full = written.get("type") == "object" or "$schema" in written
        self.json = {key: written[key] for key in written if key != ACCEPTS} if full else _expand(written, closed)
        self._checked = written[ACCEPTS] if full and isinstance(written.get(ACCEPTS), dict) else self.json
        try:
            self._validator = jsonschema_rs.validator_for(
                self._checked, validate_formats=None if full else True, offline=True, mask="the value"
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise Mistake((), f"is not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def objection(self, value: object, name: str) -> str | None:
        """Why `value` does not fit, naming the fields; None if it fits."""
        if self._validator.is_valid(value):
            return None
        errors = islice(self._validator.iter_errors(value), 5)
        return "; ".join(f"{spell([name, *error.instance_path])}: {error.message}"[:300] for error in errors)

    def cut(self, params: Object) -> Object:
        """The part of `params` that this schema declares; all of them, if it does not simply list its fields."""
        takes_more = self._checked.get("additionalProperties", False) is not False
        if "properties" not in self._checked or takes_more or self._checked.keys() & _DECLARE_ELSEWHERE:
            return params
        declared = {*self._checked["properties"], *self._checked.get("required", ())}
        return {key: value for key, value in params.items() if key in declared}


def spelled_out(schema: Object) -> Object:
    """JSON Schema lets a property be `true` or `false`; before 2026-07-28, MCP does not."""
    if not isinstance(fields := schema.get("properties"), dict):
        return schema
    return schema | {
        "properties": {name: {} if it is True else {"not": {}} if it is False else it for name, it in fields.items()}
    }


def answer_schema(written: Object) -> Schema:
    """An answer need not be an object, so the short form is only for what has none of JSON Schema's keywords."""
    is_short = bool(written) and not written.keys() & (_KEYWORDS | {"$schema", "$defs", "if"})
    return Schema(written if is_short else {"$schema": DRAFT} | written, closed=True)


def typed_answer(text: str, schema: Object | None) -> Any:
    """Converts an answer that a person typed: it stays text if the schema allows, else it is parsed as JSON."""
    if not answer_schema(schema or {}).objection(text, ""):
        return text
    try:
        return json.loads({"yes": "true", "no": "false"}.get(text.strip().lower(), text))
    except (ValueError, RecursionError):
        return text


def _expand(short: Object, closed: bool) -> Object:
    properties, required = {}, []
    for name, written in short.items():
        field = dict(written) if isinstance(written, dict) else {"type": written}
        _check_field(name, field)
        if isinstance(field.get("required"), bool) and field.pop("required"):
            required.append(name)
        properties[name] = field
    return {"type": "object", "properties": properties, "required": required} | (
        {"additionalProperties": False} if closed else {}
    )


def _check_field(name: str, field: dict[str, Any]) -> None:
    for keyword in field.keys() - _KEYWORDS:
        hint = "; a full JSON Schema needs `type: object`" if name == "properties" else suggest(keyword, _KEYWORDS)
        raise Mistake((name, keyword), f"unknown key{hint}")
    kinds = field.get("type", [])
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        if kind not in _TYPES:
            raise Mistake((name, "type"), f"unknown type {kind!r}{suggest(str(kind), _TYPES)}")
    if not isinstance(field.get("required", True), bool | list):
        raise Mistake((name, "required"), "should be true or false")
