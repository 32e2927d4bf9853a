"""A finished task's copy: all that Redis holds of it, field by field. The archive keeps that, and gives it back."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import from_json

from reach_routing.common.payload import Object
from reach_tasks.ledger import keys, packing
from reach_tasks.ledger.connection import Connection

_PAGE, _PAGE_BLOBS, _PAGE_ENTRIES, _PAGE_BYTES = 500, 32, 100, 2 * 1024 * 1024
#: Temporary keys expire after this long, in case their process dies.
_STAGED_MS = 60_000


class Copy(BaseModel, defer_build=True):
    fields: dict[str, str]
    events: list[str]
    blobs: dict[str, str] = Field(default_factory=dict)
    #: Those of its session's blobs that it refers to directly.
    roots: Sequence[str] = ()
    calls: Sequence[str] = ()
    #: A nested call's stream, kept for a retry of its caller: each entry's id and fields.
    stream: Sequence[list[str]] = ()

    @cached_property
    def state(self) -> Object:
        state: Object = from_json(self.fields["state"])
        return state

    @property
    def edition(self) -> tuple[int, int]:
        return edition_of(self.state)

    @property
    def size(self) -> int:
        return sum(map(len, chain(self.fields.values(), self.events, self.blobs.values())))


def edition_of(state: Object) -> tuple[int, int]:
    """It differs after every change to a finished task, and for another task with the same id."""
    return state["created_at"], state.get("edition", 0)


class Copies:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def read(self, task_ids: Sequence[str]) -> Iterator[tuple[str, Copy | None]]:
        """It takes several reads, so a copy is whole only if the task's edition is still the same afterwards."""
        replies = self._redis.exchange(
            *chain.from_iterable(
                (("HSCAN", keys.TASK + each, 0, "COUNT", _PAGE), ("LRANGE", keys.EVENTS + each, 0, _PAGE - 1))
                for each in task_ids
            )
        )
        for task_id, scanned, events in zip(task_ids, replies[::2], replies[1::2], strict=True):
            if scanned[0] != b"0":  # the state must be read before the rest
                state = self._redis.ask("HGET", keys.TASK + task_id, "state")
                fields = (
                    _pairs(self._scan("HSCAN", keys.TASK + task_id, _PAGE)) | {"state": state.decode()} if state else {}
                )
            else:
                fields = _pairs(scanned[1])
            yield task_id, self._completed(task_id, fields, events) if "state" in fields else None

    def _completed(self, task_id: str, fields: dict[str, str], events: list[bytes]) -> Copy:
        page = events
        while len(page) == _PAGE:
            events += (page := self._redis.ask("LRANGE", keys.EVENTS + task_id, len(events), len(events) + _PAGE - 1))
        copy = Copy(fields=fields, events=[each.decode() for each in events])
        state = copy.state
        if "holds" in state:
            copy.roots = list(_pairs(self._scan("HSCAN", keys.HOLDS + state["holds"], _PAGE)))
            copy.blobs = self._shared_blobs(keys.SESSION_BLOBS + state["session"], copy.roots)
        elif "blobs" in state:
            copy.blobs = _pairs(self._scan("HSCAN", keys.BLOBS + task_id, _PAGE_BLOBS))
        if "calls" in state:
            copy.calls = sorted({each.decode() for each in self._scan("SSCAN", keys.CALLS + task_id, _PAGE)})
        if "stream_bytes" in state and "caller" in state:
            start, stream = "-", list[list[str]]()
            while entries := self._redis.ask("XRANGE", keys.STREAM + task_id, start, "+", "COUNT", _PAGE_ENTRIES):
                stream += [[word.decode() for word in (entry, *words)] for entry, words in entries]
                start = f"({stream[-1][0]}"
            copy.stream = stream
        return copy

    def _scan(self, command: str, key: str, count: int) -> list[bytes]:
        cursor, found = None, []
        while cursor != b"0":
            cursor, page = self._redis.ask(command, key, cursor or 0, "COUNT", count)
            found += page
        return found

    def _shared_blobs(self, key: str, roots: Sequence[str]) -> dict[str, str]:
        blobs: dict[str, str] = {}
        left, seen = list(roots), set(roots)
        while names := left[-_PAGE_BLOBS:]:
            del left[-_PAGE_BLOBS:]
            for name, text in zip(names, self._redis.ask("HMGET", key, *names), strict=True):
                if text is not None:
                    blobs[name] = text.decode()
                    left += (inner := {each for each, _ in packing.references(blobs[name])} - seen)
                    seen |= inner
        return blobs

    def restore(self, task_id: str, copy: Copy, args: Object) -> Object:
        """Writes it to temporary keys a page at a time, for `lua/restore.lua` to rename."""
        staged, is_shared = f"{keys.STAGED}{os.urandom(16).hex()}:", "holds" in copy.state
        parts: list[tuple[str, str, Sequence[Sequence[str]]]] = [
            ("HSET", "task", list(copy.fields.items())),
            ("RPUSH", "events", [[each] for each in copy.events]),
            ("HSET", "blobs", [] if is_shared else list(copy.blobs.items())),
            ("SADD", "calls", [[each] for each in copy.calls]),
        ]
        commands = [(command, staged + name, *words) for command, name, each in parts for words in _pages(each)]
        for command in commands + [("XADD", staged + "stream", *entry) for entry in copy.stream]:
            self._redis.exchange(command, ("PEXPIRE", command[1], _STAGED_MS))
        shared = copy.blobs if is_shared else {}
        args = args | {"task": task_id, "staged": staged, "blobs": len(shared), "roots": copy.roots}
        return self._redis.run("restore", args, list(chain.from_iterable(shared.items())))


def _pairs(words: list[Any]) -> dict[str, str]:
    texts = map(bytes.decode, words)
    return dict(zip(texts, texts, strict=True))


def _pages(members: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    page: list[str] = []
    size = 0
    for words in members:
        page += words
        size += sum(map(len, words))
        if size > _PAGE_BYTES or len(page) >= _PAGE * 4:
            yield page
            page, size = [], 0
    if page:
        yield page
