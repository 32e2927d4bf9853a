"""A task's payloads: params, results, and any other JSON text of a user's. Each is stored once (see `packing.py`).

To write one, pack it in a `Parcel` and send the script with that; the script calls `store_blobs` once it is sure to
keep the packed text. To read one, give the stored text to `Payloads.unpack`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.model.orders import PAYLOADS, Expand, Order, Replan
from reach_tasks.ledger import keys, packing
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.copies import Copy
from reach_tasks.ledger.packing import SMALLEST_BLOB
from reach_tasks.ledger.scripts import ScriptCall

T = TypeVar("T")
#: The most that one command reads or writes, unless a single blob is larger.
_PAGE_BYTES, _PAGE_BLOBS = 3 * 1024 * 1024, 2000
#: The fields of a task's hash that hold packed text, by what comes before any colon.
_PACKED_FIELDS = frozenset(("params", "shown", "item", "items", "result", "unaccepted", "meta", "plan", "given"))
#: A shorter plan is stored as it is, which saves each submit the parsing.
_SMALLEST_PACKED_PLAN = 8192


def not_found(task_id: str) -> ReachError:
    return ReachError(
        "task_not_found",
        f"there is no task {task_id[:200]!r}: give its whole id, unless it has expired or been deleted",
    )


def is_packed(field: str) -> bool:
    return field.partition(":")[0] in _PACKED_FIELDS


class Payloads:
    """Remembers the blobs that it has read or written, and neither reads nor sends one twice."""

    def __init__(
        self, redis: Connection, task_id: str, session: str | None, archived: Callable[[str], Copy | None]
    ) -> None:
        self._redis, self._task_id, self._archived = redis, task_id, archived
        self._key = keys.SESSION_BLOBS + session if session else keys.BLOBS + task_id
        self._is_shared = bool(session)
        self._read: dict[str, str] = {}
        self._written: set[str] = set()

    def take(self, reply: Object) -> None:
        """A script may send small blobs along (`attach_blobs`), which saves a round trip."""
        self._read |= reply.get("blobs", ())

    def unpack(self, packed: str) -> str:
        return self.unpack_all([packed])[0] if "\x01" in packed else packed

    def unpack_all(self, packed: Sequence[str]) -> list[str]:
        self.load(packed)
        return [packing.unpack(text, self._read) for text in packed]

    def load(self, packed: Iterable[str]) -> None:
        """Reads the blobs that these refer to, and those that they refer to in turn."""
        seen: set[str] = set()
        while sizes := {name: size for text in packed for name, size in packing.references(text) if name not in seen}:
            seen.update(sizes)
            for names in _pages((name, size) for name, size in sizes.items() if name not in self._read):
                texts = self._redis.ask("HMGET", self._key, *names)
                if None not in texts:
                    self._read |= zip(names, map(bytes.decode, texts), strict=True)
                elif (copy := self._archived(self._task_id)) and copy.blobs.keys() >= set(names):
                    self._read |= copy.blobs  # it has left Redis since it was opened
                else:
                    raise not_found(self._task_id)
            packed = [self._read[name] for name in sizes]

    def call(self, args: Object, parcel: "Parcel", *, is_new: bool = False) -> ScriptCall:
        """A script's arguments with the parcel's blobs. Too many for one call go ahead, if the task exists."""
        if not parcel.blobs:
            return ScriptCall(args)
        unsent = [each for each in parcel.blobs.items() if each[0] not in self._read and each[0] not in self._written]
        *ahead, last = [unsent] if is_new or not unsent else _pages((each, len(each[1])) for each in unsent)
        for page in ahead:
            self._redis.run("store_blobs", *self._with_blobs({"task": self._task_id}, page, (name for name, _ in page)))
        return self._with_blobs(args, last, parcel.roots)

    def _with_blobs(self, args: Object, blobs: list[tuple[str, str]], roots: Iterable[str]) -> ScriptCall:
        counted = {"blobs": len(blobs), "roots": list(roots) if self._is_shared else None}
        return ScriptCall(args | counted, [word for blob in blobs for word in blob])

    def run(self, script: str, args: Object, parcel: "Parcel") -> Object:
        reply = self._redis.run(script, *self.call(args, parcel))
        self.note_written(parcel, reply)
        return reply

    def note_written(self, parcel: "Parcel", reply: Object) -> None:
        if "recorded" in reply:
            self._written.update(parcel.blobs)


class Parcel:
    """The blobs that go with one call of a script. Each method gives a packed copy of what it is given."""

    def __init__(self) -> None:
        self.blobs: dict[str, str] = {}
        #: Those that the packed texts themselves refer to.
        self.roots: set[str] = set()

    def text(self, text: str) -> str:
        packed = packing.pack(text, self.blobs)
        self.roots.update(name for name, _ in packing.references(packed))
        return packed

    def field(self, name: str, text: str) -> str:
        is_left = not is_packed(name) or (name == "plan" and len(text) < _SMALLEST_PACKED_PLAN)
        return text if is_left else self.text(text)

    def order(self, order: Order) -> Order:
        changes: Object = {
            name: self.text(text)
            for name in PAYLOADS
            if (text := getattr(order, name, None)) and len(text) >= SMALLEST_BLOB
        }
        if isinstance(order, Expand):
            changes["children"] = [replace(each, item=each.item and self.text(each.item)) for each in order.children]
        elif isinstance(order, Replan):
            changes["fields"] = {name: self.field(name, text) for name, text in order.fields.items()}
        return replace(order, **changes) if changes else order


def _pages(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    page: list[T] = []
    total = 0
    for each, size in sized:
        if page and (total + size > _PAGE_BYTES or len(page) == _PAGE_BLOBS):
            yield page
            page, total = [], 0
        page.append(each)
        total += size
    if page:
        yield page
