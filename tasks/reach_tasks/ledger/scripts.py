"""The Lua scripts in `lua/`. Each is one atomic transition: it takes one JSON object and returns one."""

import hashlib
import re
from collections import Counter
from collections.abc import Container, Sequence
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
    """Lua allows 200 locals at once, so each library is a block, and only the names that it shares are outside it."""
    blocks, shared, mentions = [body], list[str](), Counter(_NAMES.findall(body))
    for library in reversed(_libraries(f"-- Uses: base\n{body}", {}).values()):
        blocks.append(_as_block(library, mentions, shared))
        mentions.update(_NAMES.findall(library))
    # To build a function, Lua searches for each local that it names, from the last one declared.
    shared.sort(key=mentions.__getitem__)
    return "\n".join([f"local {', '.join(shared)}", *reversed(blocks)])


def _as_block(library: str, used_later: Container[str], shared: list[str]) -> str:
    """Adds to `shared` the locals that later code names, and only assigns to those."""

    def unless_shared(local: re.Match[str]) -> str:
        names = local["names"].split(", ")
        if not any(name in used_later for name in names):
            return local[0]
        shared.extend(names)
        return local[0].removeprefix("local ") if local["function"] or local["value"] else ""

    return f"do\n{_LOCAL.sub(unless_shared, library)}\nend"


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
