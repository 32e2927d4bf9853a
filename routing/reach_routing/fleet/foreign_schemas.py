"""A server's schema that the validator refuses, rewritten so that it takes at least all that the server would."""

import re
from typing import Any
from urllib.parse import unquote

from reach_routing.common.errors import Mistake
from reach_routing.common.payload import Object
from reach_routing.model.schemas import DRAFT, Schema

_HOLD_ONE = frozenset(
    """additionalItems additionalProperties contains else if items not propertyNames then unevaluatedItems
    unevaluatedProperties""".split()
)
_HOLD_A_LIST = frozenset("allOf anyOf oneOf prefixItems".split())
_HOLD_BY_NAME = frozenset("$defs definitions dependentSchemas patternProperties properties".split())
#: With a looser schema in or beside them, these could refuse more.
_INVERTING = frozenset("else if maxContains not then unevaluatedItems unevaluatedProperties".split())
_OUTSIDE_A_CLASS = re.compile(r"\\[pPu]\{[^}]*\}|\\.|\[(?:\\.|[^\]\\])*\]|\{\d+(?:,\d*)?\}|\{,\d+\}|.", re.S)
_INSIDE_A_CLASS = re.compile(r"\\[pP]\{[^}]*\}|\\.|.", re.S)
_CLASS_ESCAPE = re.compile(r"\\([dDsSwW]|[pP]\{.*)")


def usable(schema: Object) -> tuple[Object, list[str]]:
    """A schema that compiles, and the keywords that were dropped from it. The server still checks those itself."""
    if _compiles(schema):
        return schema, []
    rewriter = _Rewriter(schema)
    rewritten = rewriter.whole()
    if rewriter.dropped:  # a second pass, which drops the `_INVERTING` keywords everywhere
        rewritten = rewriter.whole()
    return (rewritten, sorted(rewriter.dropped)) if _compiles(rewritten) else ({"type": "object"}, ["all of it"])


def _compiles(schema: Object) -> bool:
    try:
        Schema({"$schema": DRAFT} | schema, closed=False)
    except Mistake:
        return False
    return True


class _Rewriter:
    def __init__(self, root: Object) -> None:
        self._root, self.dropped = root, set[str]()

    def whole(self) -> Object:
        return {"$schema": DRAFT, **self._schema(self._root)}

    def _schema(self, given: Any) -> Any:
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            self.dropped.add("a part that is not a schema")
            return {}
        kept = {}
        for key, value in _in_todays_draft(given).items():
            if self.dropped and key in _INVERTING:
                continue
            try:
                kept["anyOf" if self.dropped and key == "oneOf" else key] = self._value(key, value)
            except Mistake:
                self.dropped.add(key)
        if "patternProperties" in given.keys() - kept.keys():
            kept.pop("additionalProperties", None)
        return kept

    def _value(self, key: str, value: Any) -> Any:
        if key in _HOLD_ONE:
            return self._schema(value)
        if key in _HOLD_A_LIST and isinstance(value, list) and value:
            return [self._schema(each) for each in value]
        if key in _HOLD_BY_NAME and isinstance(value, dict):
            spelt = _pattern if key == "patternProperties" else str
            return {spelt(name): self._schema(each) for name, each in value.items()}
        if key == "pattern" and isinstance(value, str):
            return _pattern(value)
        if not (self._resolves(value) if key == "$ref" else _compiles({key: value})):
            raise Mistake((key,), "is not usable")
        return value

    def _resolves(self, reference: object) -> bool:
        first, *steps = unquote(str(reference)).split("/")
        found: Any = self._root
        try:
            for step in steps:
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return False
        return first == "#"


def _in_todays_draft(given: Object) -> Object:
    """Generators mix drafts, and Go's write null for an empty list."""
    schema = {key: value for key, value in given.items() if value is not None or key in ("const", "default")}
    for key in ("$schema", "$id"):
        schema.pop(key, None)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", True)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    return schema


def _pattern(given: str) -> str:
    """The validator reads JavaScript's strict syntax. Without the `u` flag JavaScript takes more, as in `[\\w-.]`."""
    for pattern in (given, "".join(map(_strict, _OUTSIDE_A_CLASS.findall(given)))):
        if _compiles({"pattern": pattern}):
            return pattern
    raise Mistake(("pattern",), "is not usable")


def _strict(token: str) -> str:
    if token in ("{", "}", "]"):
        return f"\\{token}"
    if not (token.startswith("[") and len(token) > 1):
        return _unescaped(token)
    items = _INSIDE_A_CLASS.findall(token[1:-1])
    for place, item in enumerate(items):
        if item == "-" and any(map(_CLASS_ESCAPE.fullmatch, items[max(place - 1, 0) : place + 2])):
            items[place] = r"\-"
    return f"[{''.join(map(_unescaped, items))}]"


def _unescaped(token: str) -> str:
    """An escaped letter is left alone: `\\Z` is a Z to JavaScript, but the end to Python."""
    is_needless = len(token) == 2 and not (token[1].isascii() and token[1].isalnum())
    return token[1] if is_needless and token[1] not in r"^$\.*+?()[]{}|/-" else token
