"""A worker's heartbeat: it keeps each pool's presence and leases, and ends attempts whose lease is gone.

It has a thread of its own, so that a busy event loop loses no lease.
"""

import threading
import time
from collections.abc import Callable

from reach_tasks.ledger import Ledger
from reach_tasks.ledger.workers import Presence
from reach_tasks.worker.loop import run_for_ever
from reach_tasks.worker.pool import Pool

_BUSY_S, _IDLE_S = 0.5, 1.5


class Heartbeat:
    def __init__(self, ledger: Ledger, pools: Callable[[], list[Pool]]) -> None:
        self._ledger, self._pools, self._beat_at = ledger, pools, 0.0
        self._one_at_a_time = threading.Lock()

    def start(self) -> None:
        run_for_ever("heartbeat", self._beat_if_due)

    def beat(self) -> None:
        with self._one_at_a_time:  # or a pool that has left could be present again
            pools = self._pools()
            calls = [pool.leases.copy() for pool in pools]
            said = [
                Presence(each.agent_id, each.worker, list(held), each.is_leaving)
                for each, held in zip(pools, calls, strict=True)
            ]
            renewals = self._ledger.workers.heartbeat(said) if pools else []
            self._beat_at = time.monotonic()
        for pool, held, renewal in zip(pools, calls, renewals, strict=True):
            pool.renewed_at = self._beat_at
            pool.lend(renewal.calling)
            for lease in renewal.stale:
                if call := held[lease]:
                    call.abort()

    def _beat_if_due(self) -> float:
        if any(pool.leases for pool in self._pools()) or time.monotonic() > self._beat_at + _IDLE_S - _BUSY_S / 2:
            self.beat()
        return _BUSY_S
