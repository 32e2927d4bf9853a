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


def _with_libraries(source: str, included: set[str]) -> str:
    names = [name for line in _USES.findall(source) for name in line.split(", ")]
    libraries = []
    for name in names:
        if name not in included:
            included.add(name)
            libraries.append(_with_libraries((_LUA / "lib" / f"{name}.lua").read_text("utf-8"), included))
    return "\n".join([*libraries, source])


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
    uses = "\n".join(["-- Uses: base", *(f"-- Uses: {line}" for line in _USES.findall(body))])
    libraries = _with_libraries(uses, set())
    # allow-oom: accepted tasks finish even when Redis is full. New ones are refused well before that.
    source = "#!lua flags=allow-oom\n" + with_constants(f"{libraries}\nreturn serve(function()\n{body}\nend)")
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())
