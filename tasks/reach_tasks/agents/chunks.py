"""What one run of a tool streams: its own chunks, and those that it passes on from its calls."""

import threading
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import MOST_STREAM_BYTES, Limits
from reach_routing.common.payload import Object, encode, with_whole_characters

#: Takes a chunk's JSON; None takes back every chunk so far. It must not wait.
Sink = Callable[[str | None], None]
_ANY_SIZE = Limits(max_payload_bytes=2**40, max_depth=200)


@dataclass(slots=True)
class Chunk:
    source: Hashable
    text: str
    is_taken_back: bool = False


class Chunks:
    """The chunks that one run of a tool has sent so far. Thread-safe."""

    def __init__(self, sink: Sink, on_added: Callable[[Chunk], None]) -> None:
        self._sink, self._on_added, self._lock = sink, on_added, threading.Lock()
        #: Each chunk with its source, to send again when another source's are taken back.
        self._kept: list[Chunk] = []
        self._sizes: Counter[Hashable] = Counter()

    def add(self, data: Any, source: Hashable = None) -> None:
        text = _as_json(data)
        with self._lock:
            if self._sizes[source] <= MOST_STREAM_BYTES:  # the first chunk over the limit is sent, to cause the warning
                self._sizes[source] += len(text)
                self._kept.append(chunk := Chunk(source, text))
                self._on_added(chunk)
                self._sink(text)

    async def relay(self, events: AsyncGenerator[Object]) -> Any:
        """Pass on a call's stream. Gives its result, or raises its error."""
        call = object()
        async with aclosing(events):
            async for event in events:
                if event["type"] == "chunk":
                    self.add(event["data"], (call, event["step_id"]))
                elif event["type"] == "reset":
                    self.take_back((call, event["step_id"]))
        if error := event["task"]["error"]:
            raise ReachError(error["code"], error["message"], event["task"])
        return event["task"]["result"]

    def take_back(self, source: Hashable) -> None:
        """Withdraws one source's chunks. A reset drops all of a step's chunks, so the others are sent again."""
        with self._lock:
            if self._sizes.pop(source, 0):
                for chunk in self._kept:
                    chunk.is_taken_back = chunk.source == source
                self._kept = [chunk for chunk in self._kept if not chunk.is_taken_back]
                self._sink(None)
                for chunk in self._kept:
                    self._sink(chunk.text)


def _as_json(data: Any) -> str:
    try:
        return encode(data, "chunk", _ANY_SIZE)
    except ReachError:
        if (mended := with_whole_characters(data)) is None:
            raise
        return encode(mended, "chunk", _ANY_SIZE)
