"""The Lua scripts in `lua/`. Each is one atomic transition: it takes one JSON object and returns one."""

import hashlib
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from pydantic_core import to_json

from reach_tasks.ledger.constants import with_constants

Command = tuple[Any, ...]

_LUA = files(__package__) / "lua"
_USES = re.compile(r"^-- Uses: (.+)$", re.M)
_LOCAL = re.compile(r"^local (?P<function>function )?(?P<names>\w+(?:, \w+)*)(?P<value> =)?", re.M)
#: Comments, strings and fields match too, as an empty name.
_NAMES = re.compile(r"--.*|'[^'\n]*'|(?<!\.)[.:]\w+|(\w+)")


def _libraries(source: str, found: dict[str, str]) -> dict[str, str]:
    """Those that it uses, each after those that it uses in turn."""
    for name in (name for line in _USES.findall(source) for name in line.split(", ")):
        if name not in found:
            library = (_LUA / "lib" / f"{name}.lua").read_text("utf-8")
            _libraries(library, found)[name] = library
    return found


def _with_libraries(body: str) -> str:
    parts, used = [body], set(_NAMES.findall(body))
    for library in reversed(_libraries(f"-- Uses: base\n{body}", {}).values()):
        parts.append(_scoped(library, used))
        used.update(_NAMES.findall(library))
    return "\n".join(reversed(parts))


def _scoped(library: str, used_later: set[str]) -> str:
    """Lua allows 200 locals at once, so a library is a block, and only what later code names is declared outside it."""
    shared: list[str] = []

    def declared_outside(local: re.Match[str]) -> str:
        if used_later.isdisjoint(names := local["names"].split(", ")):
            return local[0]
        shared.extend(names)
        return local[0].removeprefix("local ") if local["function"] or local["value"] else ""

    block = _LOCAL.sub(declared_outside, library)
    return f"local {', '.join(shared)}\n" * bool(shared) + f"do\n{block}\nend"


class ScriptCall(NamedTuple):
    """`blobs` are raw strings, which the script reads with `blob(n)`."""

    args: object
    blobs: Sequence[str | bytes] = ()

    def words(self) -> tuple[object, ...]:
        return to_json(self.args), len(self.blobs), *self.blobs


class Script(NamedTuple):
    source: str
    sha: str


@cache
def script(name: str) -> Script:
    """A script's body is a function, which `serve` runs for each call, and whose changes it then writes back."""
    body = (_LUA / f"{name}.lua").read_text("utf-8")
    # allow-oom: accepted tasks finish even when Redis is full. New ones are refused well before that.
    source = "#!lua flags=allow-oom\n" + with_constants(_with_libraries(f"return serve(function()\n{body}\nend)"))
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())
