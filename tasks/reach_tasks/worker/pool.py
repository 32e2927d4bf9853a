"""One agent's slots in a worker: it takes as many messages from the agent's queue as it has free slots."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from reach_routing.common.errors import StoreUnavailable
from reach_tasks import event_loop
from reach_tasks.ledger import Ledger, keys
from reach_tasks.outages import through_outage
from reach_tasks.protocols.call import Call
from reach_tasks.telemetry.logs import frames, log
from reach_tasks.worker.versions import Version

T = TypeVar("T")
#: More would take a burst away from the other workers, and leave this one idle while Redis serves a batch.
_MOST_AT_ONCE = 32
#: How long a read blocks. Longer saves an idle worker's CPU, and notices a silent Redis later.
_WAIT_S, _LENT_WAIT_S = 5, 0.25
_AFTER_OUTAGE_S = 0.2
#: How long a worker that is shutting down waits for Redis before it drops the results in hand.
_LAST_WAIT_S = 20


class Pool:
    """Attempts that wait on nested calls lend their slots, to the front band only, where nested calls travel."""

    def __init__(self, ledger: Ledger, agent_id: str, worker: str, slots: int, version: Version | None = None) -> None:
        self.ledger, self.agent_id, self.worker, self.slots, self.version = ledger, agent_id, worker, slots, version
        #: The messages that it is running, and how many of their attempts wait on nested calls.
        self.running = self.lent = 0
        #: Each attempt's call by its lease, from before it is claimed.
        self.leases: dict[str, Call | None] = {}
        self.is_leaving, self.renewed_at = False, time.monotonic()
        #: What its intake is waiting for: messages, or a free slot.
        self._awaited: asyncio.Future[Any] | None = None
        self._is_full = False

    def start(self, deliver: Callable[["Pool", bytes], None]) -> None:
        """`deliver` is called on the event loop, and takes a slot for each message that it runs."""
        event_loop.shared_loop().call_soon_threadsafe(event_loop.spawn, lambda: self._take_messages(deliver))

    def leave(self) -> None:
        """Take no more steps. Leases are renewed until the attempts end."""
        self.is_leaving = True
        event_loop.shared_loop().call_soon_threadsafe(lambda: self._awaited and self._awaited.cancel())

    def through_outage(self, action: Callable[[], T]) -> T:
        """So that an outage costs an attempt no result. A worker that is stopping gives up in the end."""
        return through_outage(action, self._has_given_up)

    def _has_given_up(self) -> bool:
        return self.is_leaving and time.monotonic() - self.renewed_at > _LAST_WAIT_S

    @property
    def has_free_slot(self) -> bool:
        return self.running < self.slots and not self.is_leaving

    def free_slot(self) -> None:
        self.running -= 1
        self._wake()

    def lend(self, slots: int) -> None:
        if slots != self.lent:
            self.lent = slots
            event_loop.shared_loop().call_soon_threadsafe(self._wake)

    @contextmanager
    def extra_slot(self) -> Iterator[None]:
        """On the event loop."""
        self.slots += 1
        self._wake()
        try:
            yield
        finally:
            self.slots -= 1

    @contextmanager
    def holding(self, lease: str) -> Iterator[None]:
        self.leases[lease] = None
        try:
            yield
        finally:
            del self.leases[lease]

    def _wake(self) -> None:
        if self._is_full and self._awaited and not self._awaited.done():
            self._awaited.set_result(None)

    def _take_messages(self, deliver: Callable[["Pool", bytes], None]) -> None:
        while not self.is_leaving:
            try:
                for message in self._next_messages():
                    deliver(self, message)
            except asyncio.CancelledError:
                pass
            except Exception as error:
                if not isinstance(error, StoreUnavailable):  # which the sweeper reports
                    log.error("reading the queue failed", agent_id=self.agent_id, **frames(error))
                event_loop.sleep(_AFTER_OUTAGE_S)

    def _next_messages(self) -> list[bytes]:
        self._is_full = self.running >= self.slots + self.lent
        if self._is_full:
            self._awaited = asyncio.get_running_loop().create_future()
            event_loop.wait(self._awaited)
            return []
        lists = [keys.version_queue(self.agent_id, self.version.digest)] if self.version else []
        bands = keys.queue_lists(keys.queue(self.agent_id))
        if self.running < self.slots:
            lists, free, wait_s = lists + bands, self.slots - self.running, float(_WAIT_S)
        else:
            lists, free, wait_s = lists + bands[: keys.FRONT_LISTS], self.slots + self.lent - self.running, _LENT_WAIT_S
        self._awaited = self.ledger.workers.take_messages(lists, min(free, _MOST_AT_ONCE), wait_s)
        if self.is_leaving:
            self._awaited.cancel()
        return self.ledger.workers.messages_in(event_loop.wait(self._awaited))
