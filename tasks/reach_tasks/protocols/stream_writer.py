"""An attempt's chunks on their way to the ledger: the first at once, and the rest in batches."""

import asyncio
import hashlib
import json
import time
from contextlib import suppress

from reach_routing.common.errors import StoreUnavailable
from reach_routing.common.limits import MOST_STREAM_BYTES
from reach_routing.common.payload import dumps
from reach_routing.model.steps import Step
from reach_tasks import event_loop
from reach_tasks.files import references
from reach_tasks.ledger.records import TaskView

#: All attempts write at the same moments, so that one run of the script serves many. Shorter costs CPU; longer, lag.
_INTERVAL_S = 0.04
#: A batch is one entry of the stream, which a reader takes whole.
_BATCH_CHUNKS, _BATCH_BYTES = 256, 64 * 1024


def as_chunk(data: object) -> bytes:
    """One line of JSON. Half of a surrogate pair stays an escape, since the next chunk may have the other half."""
    return dumps(data).encode(errors="backslashreplace")


class StreamWriter:
    """`add` and `reset` are for the event loop, and never wait."""

    def __init__(self, task: TaskView, step: Step) -> None:
        self._task, self._step = task, step
        #: Stored ones are kept too, for a Redis that comes back without its last writes.
        self._chunks: list[bytes] = []
        self._size = self._stored = self._run = 0
        self._overflows = self._is_refused = self._is_due = self._is_flushing = self._is_mirror = False
        self._writing: asyncio.Task[None] | None = None

    def add(self, chunk: bytes) -> None:
        """`chunk` is one line of JSON."""
        if self._overflows or self._is_refused:
            return
        if b'"$file"' in chunk:
            chunk = as_chunk(references.without_urls(json.loads(chunk)))
        self._size += len(chunk)
        self._overflows = self._size > MOST_STREAM_BYTES
        if not self._overflows:
            self._chunks.append(chunk)
        self._write_soon()

    def reset(self) -> None:
        """Take back every chunk so far."""
        self._chunks, self._size, self._overflows, self._is_refused = [], 0, False, False
        self._start_again()
        self._write_soon()

    def mirror(self, chunks: list[object]) -> None:
        """In place of `add`, for polled remote work: takes all its chunks so far. `flush` stores the new ones."""
        self._is_flushing = self._is_mirror = True
        for data in chunks:
            with suppress(ValueError):  # it has a NaN
                self.add(as_chunk(data))
        if stored := self._step.stream:
            self._run, self._stored = stored.run, stored.count
            if stored.count and stored.digest != self._digest(stored.count):  # an earlier one has changed
                self._start_again()

    def flush(self) -> None:
        """Wait until the ledger has every chunk. Safe to repeat after `StoreUnavailable`."""
        self._is_flushing = True
        if self._writing:
            event_loop.wait(self._writing)
        self._write()  # even with nothing new, to learn of writes that Redis has lost

    def _start_again(self) -> None:
        self._run, self._stored = self._run + 1, 0

    def _write_soon(self) -> None:
        self._is_due = True
        if not (self._writing or self._is_flushing):
            self._writing = asyncio.get_running_loop().create_task(self._keep_writing())

    async def _keep_writing(self) -> None:
        try:
            while self._is_due and not self._is_flushing:
                try:
                    await event_loop.run(self._write)
                except StoreUnavailable:
                    self._is_due = True
                if not self._is_flushing:
                    await asyncio.sleep(_INTERVAL_S - time.monotonic() % _INTERVAL_S)
        finally:
            self._writing = None

    def _write(self) -> None:
        """Stores what there is now. What comes meanwhile waits for the next interval."""
        run, wanted, self._is_due = self._run, len(self._chunks), False
        while not self._is_refused:
            first, batch = self._stored, self._next_batch()
            overflows = self._overflows and first + len(batch) == len(self._chunks)
            digest = self._digest(first + len(batch)) if self._is_mirror else None
            stored = self._task.ledger.streams.add(
                self._task.id, self._step, batch, run=self._run, first=first, overflows=overflows, digest=digest
            )
            if run != self._run:  # it was reset meanwhile
                return
            if stored is None or stored.is_cut:
                self._is_refused = True
            elif stored.chunks < first:  # readers may have seen what Redis has lost, so they get it all anew
                self._start_again()
                run = self._run
            else:
                self._stored = stored.chunks
                if stored.chunks >= wanted and (overflows or not self._overflows):
                    return

    def _digest(self, count: int) -> str:
        return hashlib.sha256(b"\n".join(self._chunks[:count])).hexdigest()[:16]

    def _next_batch(self) -> list[bytes]:
        batch, size = self._chunks[self._stored : self._stored + _BATCH_CHUNKS], 0
        for index, chunk in enumerate(batch):
            if (size := size + len(chunk)) > _BATCH_BYTES and index:
                return batch[:index]
        return batch
