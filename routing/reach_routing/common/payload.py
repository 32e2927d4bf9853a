"""Users' values as JSON text. The ledger keeps that text and never looks inside it."""

import json
import math
import re
from typing import Any

from reach_routing.common.errors import ReachError, spell
from reach_routing.common.limits import Limits

Object = dict[str, Any]

dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_CONTAINERS = (dict, list, tuple)
_half_a_character = re.compile("[\ud800-\udfff]").search


class _NotJson(Exception):
    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.path: list[str | int] = []


def encode(
    value: object, name: str, limits: Limits, code: str = "invalid_params", limit: str = "max_payload_bytes"
) -> str:
    """`value` as JSON text, or a refusal with `code` that gives the path to what JSON cannot hold."""
    try:
        _Walk(limits, limit, name).visit(value, 0)
        text = dumps(value)
    except _NotJson as fault:
        raise ReachError(code, f"{spell([name, *reversed(fault.path)])} {fault.cause}") from None
    except ValueError:
        raise ReachError(code, f"{name} holds an integer too long to write out") from None
    limits.check(limit, len(text.encode()), name)
    return text


def with_whole_characters(value: Any) -> Any:
    """`value` with U+FFFD for each half of a surrogate pair; None if it has no such half, or is not JSON."""
    try:
        text = dumps(value)
    except (TypeError, ValueError, RecursionError):
        return None
    if text.isascii() or not _half_a_character(text):
        return None
    return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


class _Walk:
    """Counts as it goes, so that a huge or self-repeating value is refused before it is written out."""

    def __init__(self, limits: Limits, limit: str, name: str) -> None:
        self.limits, self.limit, self.name, self.room = limits, limit, name, getattr(limits, limit)

    def visit(self, value: object, depth: int) -> None:
        self.room -= len(value) + 2 if isinstance(value, str) else 1
        if self.room < 0:
            raise self.limits.refusal(self.limit, self.name)
        if isinstance(value, str):
            if not value.isascii() and _half_a_character(value):
                raise _NotJson("holds half of a surrogate pair, which is not text")
        elif isinstance(value, float):
            if not math.isfinite(value):
                raise _NotJson(f"is {'NaN' if math.isnan(value) else 'infinite'}, which JSON cannot hold")
        elif isinstance(value, _CONTAINERS):
            if depth >= self.limits.max_depth:
                raise self.limits.refusal("max_depth", self.name)
            self._visit_members(value, depth + 1)
            if self.room < 0:
                raise self.limits.refusal(self.limit, self.name)
        elif value is not None and not isinstance(value, int):
            raise _NotJson(f"is a {type(value).__name__}, which JSON cannot hold")

    def _visit_members(self, value: dict[Any, Any] | list[Any] | tuple[Any, ...], depth: int) -> None:
        if isinstance(value, dict):
            for key in value:
                if not isinstance(key, str):
                    raise _NotJson(f"has a key of type {type(key).__name__}, and JSON keys are text")
                if key.isascii():
                    self.room -= len(key) + 2
                else:
                    self.visit(key, depth)
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            # Most members need no closer look, and a call for each would double the time.
            if type(member) is str and member.isascii():
                self.room -= len(member) + 2
                continue
            if type(member) is int or member is None or (type(member) is float and math.isfinite(member)):
                self.room -= 1
                continue
            try:
                self.visit(member, depth)
            except _NotJson as fault:
                fault.path.append(key)
                raise
