"""A worker's two clocks: a heartbeat that keeps its presence and its leases, and a watchdog that ends late calls."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from reach_routing.common.errors import StoreUnavailable
from reach_tasks.ledger import Ledger
from reach_tasks.protocols.call import Call
from reach_tasks.worker.loop import run_for_ever
from reach_tasks.worker.versions import Version

_BUSY_BEAT_S, _IDLE_BEAT_S, _WATCH_S, _VERSION_S = 0.5, 1.5, 0.025, 1.0
#: How long a worker that is shutting down waits for Redis before it drops the results in hand.
_LAST_WAIT_S = 20


class Leases:
    def __init__(self, ledger: Ledger, agent_id: str, worker: str, version: Version | None) -> None:
        self.ledger = ledger
        self.agent_id, self.worker, self.version = agent_id, worker, version
        #: How many attempts wait on nested calls.
        self.calling = 0
        self.on_calling: Callable[[], None] = lambda: None
        self._held: dict[str, Call | None] = {}
        self._any_call = threading.Event()
        self._leaving = False
        self._last_beat = time.monotonic()

    def start(self) -> None:
        ticks = [self._beat_and_rest, self._end_late_calls]
        if self.version:
            with suppress(StoreUnavailable):
                self.version.keep_up()  # so that whoever sees this worker also sees its card
            ticks.append(self._keep_version_up)
        for tick in ticks:
            run_for_ever(tick.__name__, tick)

    def leave(self) -> None:
        """Take no more steps. Leases are renewed until the attempts end."""
        self._leaving = True
        with suppress(StoreUnavailable):
            self._beat()

    @property
    def has_given_up(self) -> bool:
        return self._leaving and time.monotonic() - self._last_beat > _LAST_WAIT_S

    @contextmanager
    def holding(self, lease: str) -> Iterator[None]:
        self._held[lease] = None
        try:
            yield
        finally:
            del self._held[lease]

    def watch(self, lease: str, call: Call) -> None:
        self._held[lease] = call
        if not self._any_call.is_set():
            self._any_call.set()

    def _beat(self) -> None:
        held = self._held.copy()
        reply = self.ledger.attempts.heartbeat(self.agent_id, self.worker, list(held), leaving=self._leaving)
        self._last_beat = time.monotonic()
        for lease in reply.stale:
            if call := held[lease]:
                call.abort()
        if self.calling != reply.calling:
            self.calling = reply.calling
            self.on_calling()

    def _beat_and_rest(self) -> None:
        self._beat()
        if self._any_call.wait(_IDLE_BEAT_S):
            time.sleep(_BUSY_BEAT_S)

    def _keep_version_up(self) -> None:
        time.sleep(_VERSION_S)
        if self.version and not self._leaving:
            self.version.keep_up()

    def _end_late_calls(self) -> None:
        self._any_call.wait()
        time.sleep(_WATCH_S)
        self._any_call.clear()
        now, calls = time.monotonic(), self._held.copy().values()
        if calls:
            self._any_call.set()
        for call in calls:
            if call and call.ends and call.ends < now and not call.aborted:
                call.abort()
