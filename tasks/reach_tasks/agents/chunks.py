"""What one run of a tool streams: its own chunks, and those that it passes on from its calls."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import MOST_STREAM_BYTES, Limits
from reach_routing.common.payload import Object, encode, with_whole_characters

#: Takes a chunk's JSON; None takes back every chunk so far. It must not wait.
Sink = Callable[[str | None], None]
_ANY_SIZE = Limits(max_payload_bytes=2**40, max_depth=200)


class Chunks:
    """Any thread may use it."""

    def __init__(self, sink: Sink) -> None:
        self._sink, self._lock = sink, threading.Lock()
        #: Each chunk with its source, to send again when another source's are taken back.
        self._kept: list[tuple[Hashable, str]] = []
        self._sizes: Counter[Hashable] = Counter()

    def add(self, data: Any, source: Hashable = None) -> None:
        text = _as_json(data)
        with self._lock:
            if self._sizes[source] <= MOST_STREAM_BYTES:  # the one that passes it brings the task its warning
                self._sizes[source] += len(text)
                self._kept.append((source, text))
                self._sink(text)

    def relay(self, events: Iterable[Object]) -> Any:
        """Pass on a call's stream. Gives its result, or raises its error."""
        call = object()
        for event in events:
            if event["type"] == "chunk":
                self.add(event["data"], (call, event["step_id"]))
            elif event["type"] == "reset":
                self._take_back((call, event["step_id"]))
            elif event["type"] == "end":
                if error := event["task"]["error"]:
                    raise ReachError(error["code"], error["message"], event["task"])
                return event["task"]["result"]
        raise AssertionError("a stream ends with `end`")

    def _take_back(self, source: Hashable) -> None:
        """Readers can only drop all of a step's chunks, so they get the others again."""
        with self._lock:
            if self._sizes.pop(source, 0):
                self._kept = [each for each in self._kept if each[0] != source]
                self._sink(None)
                for _, text in self._kept:
                    self._sink(text)


def _as_json(data: Any) -> str:
    try:
        return encode(data, "chunk", _ANY_SIZE)
    except ReachError:
        if (mended := with_whole_characters(data)) is None:
            raise
        return encode(mended, "chunk", _ANY_SIZE)
