"""The JSON objects in a model's reply. Trailing commas and bare keys are mended, and no value is ever guessed."""

import json
import re
from collections.abc import Iterator

from reach_routing.common.errors import Mistake
from reach_routing.common.payload import Object

#: Prose may have `{like: this}`, so only a key of an answer starts an object without its quotes.
_START = re.compile(r'\{\s*(?:"|(?:intents|steps|params)\s*:)')
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\w$.+-]++|\S', re.DOTALL)
_BARE_KEY = re.compile(r"[\w$.-]+")
_DEPTH = {"{": 1, "[": 1, "}": -1, "]": -1}


def objects_in(reply: str) -> Iterator[Object]:
    """Raises `Mistake` at one that is broken in any other way, or never closes."""
    end = 0
    while start := _START.search(reply, end):
        tokens, depth = [], 0
        for token in _TOKEN.finditer(reply, start.start()):
            tokens.append(token[0])
            end, depth = token.end(), depth + _DEPTH.get(token[0], 0)
            if not depth:
                break
        try:
            yield json.loads(" ".join(map(_mended, ["", *tokens], tokens, [*tokens[1:], ""])))
        except (ValueError, RecursionError):
            raise Mistake((), "the JSON is broken or cut off") from None


def _mended(before: str, token: str, after: str) -> str:
    if token == "," and after in ("}", "]") and before not in ("{", "["):
        return ""
    return f'"{token}"' if after == ":" and _BARE_KEY.fullmatch(token) else token
