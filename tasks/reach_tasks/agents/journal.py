"""What one run of a tool remembers of the runs before it: its checkpoints, and what its waits gave.

Each use of a name is numbered, as in `draft#1`. A replay skips all that is inside a checkpoint, so the uses in there
are numbered apart, as in `draft#1/part#1`.
"""

import asyncio
import hashlib
import json
import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from reach_routing.common.errors import Mistake, ReachError
from reach_routing.common.payload import Object, encode
from reach_routing.model.waits import Suspension
from reach_tasks.agents import recordings
from reach_tasks.agents.chunks import Chunk
from reach_tasks.agents.recordings import Recording
from reach_tasks.settings import settings

Seconds = float | timedelta
_LONGEST_NAME = 300
#: How long a suspension waits for the checkpoints that a tool's other branches are making.
_FINISH_S = 5


class Suspended(BaseException):
    """Ends a run of a tool, which starts again from the top when its wait is over."""


class Journal:
    """The checkpoints and ended waits of one step, as one run of its tool uses them. Thread-safe."""

    def __init__(self, request: Object) -> None:
        self._checkpoints: Object = request.get("checkpoints", {})
        self._waits: Object = request.get("waits", {})
        self._forwards: int = request.get("forwards", 0)
        self._uses: Counter[str] = Counter()
        self._given_back: dict[str, list[str]] = {}
        self._replayed: list[str] = []
        self._lock = threading.Lock()
        #: The checkpoints that are being made.
        self.under_way: set[object] = set()
        #: The wait that suspends this run, in the form of a reply's `wait`.
        self.suspension: Object | None = None

    def numbered(self, kind: str, name: str) -> str:
        """A name for this use, which is the same in every run."""
        if self.suspension:
            raise self._suspended()
        outer = next(self._open(), None)
        whole = f"{outer.name}/{kind}{name}" if outer else f"{kind}{name}"
        if len(whole) > _LONGEST_NAME or not whole.isprintable():
            whole = f"{whole[:40]!a}{_digest(whole)}"
        with self._lock:
            if spare := self._given_back.get(whole):
                return spare.pop(0)
            self._uses[whole] += 1
            return f"{whole}#{self._uses[whole]}"

    def give_back(self, numbered: str) -> None:
        """Frees the number of a use that stored nothing, so that the next use of the name gets it."""
        with self._lock:
            self._given_back.setdefault(numbered.rpartition("#")[0], []).append(numbered)

    def call_options(self, capability: str | None, params: Object, options: Object) -> Object:
        """Gives a call inside a checkpoint its own key. After a replay, a later equal call would else rejoin it."""
        if self.suspension:
            raise self._suspended()
        if not next(self._open(), None):
            return options
        if not (key := options.get("idempotency_key")):
            asked = json.loads(encode({"capability": capability, "params": params} | options, "call", settings()))
            key = _digest(self.numbered("call:", json.dumps(asked, sort_keys=True))) + ">" * self._forwards
        self.note_calls([str(key)])
        return options | {"idempotency_key": key}

    def replay(self, name: str) -> Object | None:
        for outer in self._open():
            outer.has_inner = True
        entry: Object | None = self._checkpoints.get(name)
        if entry is not None:
            has_inner = entry.get("effects", {}).get("has_inner")
            inner = [each for each in self._checkpoints if each.startswith(f"{name}/")] if has_inner else []
            with self._lock:
                self._replayed += [name, *inner]
        return entry

    def newly_replayed(self) -> list[str]:
        with self._lock:
            names, self._replayed = self._replayed, []
        return list(dict.fromkeys(names))

    @contextmanager
    def recording(self, name: str) -> Iterator[Recording]:
        recording = Recording(name, self, next(self._open(), None))
        self.under_way.add(recording)
        try:
            with recordings.running(recording):
                yield recording
        finally:
            self.under_way.discard(recording)

    def note_chunk(self, chunk: Chunk) -> None:
        for recording in self._open():
            recording.chunks.append(chunk)

    def note_calls(self, keys: list[str]) -> None:
        for recording in self._open():
            recording.calls += keys

    def sleep(self, seconds: Seconds) -> None:
        name, sleep_ms = self.numbered("sleep", ""), _milliseconds(seconds, "sleep")
        if sleep_ms:
            self._wait({"id": name, "sleep_ms": sleep_ms})

    def wait_for(self, signal: str, timeout: Seconds | None) -> Any:
        return self._wait({"id": self.numbered("signal:", str(signal)), "signal": signal}, timeout)

    def ask(self, question: str, schema: Object | None, timeout: Seconds | None) -> Any:
        name = self.numbered("question:", _digest(str(question)))
        return self._wait({"id": name, "question": question, "schema": schema}, timeout)

    def wait_for_call(self, task_id: str) -> None:
        """The next run joins the call again, and so gets its result."""
        raise self._suspension_for({"call": task_id})

    async def let_checkpoints_finish(self) -> None:
        """Before a suspension, wait a little for other branches' checkpoints, or their paid work would be lost."""
        ends = asyncio.get_running_loop().time() + _FINISH_S
        while self.suspension and self.under_way and asyncio.get_running_loop().time() < ends:
            await asyncio.sleep(0.01)

    def _wait(self, wait: Object, timeout: Seconds | None = None) -> Any:
        if (ended := self._waits.get(wait["id"])) and ended.get("timed_out"):
            raise TimeoutError(f"no {wait.get('signal', 'answer')} came in time")
        if ended:
            return ended["value"]
        if timeout is not None and timeout != math.inf:
            wait["timeout_ms"] = _milliseconds(timeout, "timeout")
        encode(wait, "wait", settings())
        try:
            Suspension.read(wait)
        except Mistake as mistake:
            raise ReachError("invalid_params", f"the wait's {mistake}") from None
        raise self._suspension_for(wait)

    def _suspension_for(self, wait: Object) -> Suspended:
        with self._lock:
            self.suspension = self.suspension or wait
        return self._suspended()

    def _suspended(self) -> Suspended:
        for recording in self._open():
            recording.is_cut_short = True
        return Suspended()

    def _open(self) -> Iterator[Recording]:
        """The checkpoints that the caller runs inside, innermost first."""
        recording = recordings.current()
        while recording and recording.journal is self:
            yield recording
            recording = recording.outer


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _milliseconds(given: Seconds, name: str) -> int:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not isinstance(seconds, int | float) or not math.isfinite(seconds):
        raise ReachError("invalid_params", f"{name}: should be a number of seconds, or a timedelta")
    return max(math.ceil(seconds * 1000), 0)
