"""A task's stream: the chunks that its attempts send, and the other events that its readers get among them."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import dumps
from reach_routing.model.steps import Step
from reach_tasks.ledger.connection import Connection

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger

#: An event's id is its entry's, and then how many of the entry's events come after it.
START = "0-0-0"
_EVENT_ID = re.compile(r"([0-9]{1,15}-[0-9]{1,15})-([0-9]{1,6})")
#: JSON may hold these as they are, but many clients take them for the end of a line.
_LINE_BREAKS = {"\x85": r"\u0085", "\u2028": r"\u2028", "\u2029": r"\u2029"}


class Event(NamedTuple):
    id: str
    #: One line, in UTF-8.
    json: bytes

    @classmethod
    def of(cls, event_id: str, text: str) -> "Event":
        if not text.isascii():
            for character, escape in _LINE_BREAKS.items():
                text = text.replace(character, escape)
        return cls(event_id, text.encode(errors="backslashreplace"))


class Page(NamedTuple):
    events: list[Event]
    #: The next page can be read at once.
    more: bool
    #: The task has ended, and these are its last events.
    ended: bool


class Stored(NamedTuple):
    #: How many chunks of the run the stream has.
    chunks: int
    #: It takes no more of them.
    is_cut: bool


def position(event_id: str) -> tuple[str, int]:
    if not (match := _EVENT_ID.fullmatch(event_id)):
        raise ReachError("invalid_params", "Last-Event-ID: should be the id of one of this stream's events")
    return match[1], int(match[2])


class Streams:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger = redis, ledger

    def add(
        self,
        task_id: str,
        step: Step,
        chunks: Sequence[bytes],
        *,
        run: int,
        first: int,
        overflows: bool,
        digest: str | None,
    ) -> Stored | None:
        """Each chunk is one line of JSON. None if the attempt is stale. `lua/add_chunks.lua` explains the rest."""
        args = {"task": task_id, "step": step.id, "lease": step.lease, "run": run, "first": first}
        reply = self._redis.run(
            "add_chunks", args | {"count": len(chunks), "overflows": overflows, "digest": digest}, [b"\n".join(chunks)]
        )
        return Stored(reply["stored"], "is_cut" in reply) if "stored" in reply else None

    def page(self, task_id: str, after: str, *, is_relay: bool = False) -> Page:
        last_entry, unread = position(after)
        start = last_entry if unread else f"({last_entry}"
        reply = self._redis.run("read_stream", {"task": task_id, "from": start, "is_relay": is_relay})
        if "gone" in reply:
            self._ledger.history.archived(task_id)  # it raises unless the task is there
        events: list[Event] = []
        for entry, *fields in reply.get("entries", ()):
            texts = _chunk_events(*fields) if len(fields) == 2 else fields
            texts = texts[-unread:] if entry == last_entry else texts
            events += (Event.of(f"{entry}-{len(texts) - place}", text) for place, text in enumerate(texts, 1))
        return Page(events, "more" in reply, "ended" in reply and "more" not in reply)


def _chunk_events(step_id: str, lines: str) -> list[str]:
    head = f'{{"type":"chunk","step_id":{dumps(step_id)},"data":'
    return [f"{head}{line}}}" for line in lines.split("\n")]
