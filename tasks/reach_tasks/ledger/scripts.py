"""The Lua scripts in `lua/`. Each is one atomic transition: it takes one JSON object and returns one."""

import hashlib
import re
from functools import cached_property
from importlib.resources import files
from typing import Any

from pydantic_core import from_json, to_json
from redis.exceptions import NoScriptError

from reach_tasks.ledger import keys, store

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


class Script:
    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def source(self) -> str:
        """A script's body is a function, whose changes `commit` then writes back."""
        body = (_LUA / f"{self.name}.lua").read_text("utf-8")
        uses = "\n".join(["-- Uses: base", *(f"-- Uses: {line}" for line in _USES.findall(body))])
        libraries = _with_libraries(uses, set())
        # allow-oom: accepted tasks finish even when Redis is full. New ones are refused well before that.
        return f"#!lua flags=allow-oom\n{keys.as_lua()}{libraries}\nreturn commit((function()\n{body}\nend)())"

    @cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def __call__(self, **args: Any) -> Any:
        return self.run(args)

    def run(
        self, args: dict[str, Any], *, before: tuple[Any, ...] = (), after: tuple[Any, ...] = (), apart: bool = False
    ) -> Any:
        """`before` and `after` are commands to send along with it; the reply of `after` is put under that name."""
        requests = [each for each in (before, ("EVALSHA", self.sha, 0, to_json(args)), after) if each]
        exchange = store.exchange_apart if apart else store.exchange
        try:
            replies = exchange(*requests)
        except NoScriptError:
            replies = exchange(("SCRIPT", "LOAD", self.source), *requests)[1:]
        reply = from_json(replies[bool(before)], cache_strings="keys")
        return reply | {"after": replies[-1]} if after else reply
