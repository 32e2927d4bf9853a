"""The archiver, in each control worker: it copies finished tasks to the archive, and evicts them from Redis."""

import time

from reach_routing.common.errors import ArchiveUnavailable
from reach_tasks.ledger import Ledger
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import log
from reach_tasks.worker.loop import run_for_ever

#: A longer pause gives larger and cheaper batches. The short one lets another writer have the archive's lock.
_COPY_S, _BUSY_S, _EVICT_S, _PURGE_S, _OUTAGE_S = 0.5, 0.01, 0.2, 2.0, 1.0
#: Archived tasks leave early above this share of the memory at which new tasks are refused.
_EVICT_ABOVE = 2 / 3


class Archiver:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._outbox = ledger, ledger.outbox
        self._purge_at, self._is_waiting = 0.0, False

    def start(self) -> None:
        self._ledger.history.archive  # noqa: B018  (a bad URL or a missing extra is named now)
        run_for_ever("archiver", self._write_or_wait)
        run_for_ever("evictor", self._make_room)

    def _write_or_wait(self) -> float:
        try:
            has_more, self._is_waiting = self._write(), False
        except ArchiveUnavailable as error:
            if not self._is_waiting:
                log.warning("waiting for the archive", cause=error.message)
            self._is_waiting = True
            return _OUTAGE_S
        return _BUSY_S if has_more else _COPY_S

    def _write(self) -> bool:
        self._outbox.erase_deleted()
        has_more = self._outbox.copy()
        if time.monotonic() >= self._purge_at:
            if self._outbox.purge():
                return True
            self._purge_at = time.monotonic() + _PURGE_S
        return has_more

    def _make_room(self) -> float:
        """It needs only Redis, so it goes on while the archive is down."""
        if self._outbox.backfill():
            return 0
        used, most = self._ledger.server.memory()
        excess = int(used - most * settings().memory_share * _EVICT_ABOVE) if most else 0
        return _BUSY_S if self._outbox.evict(excess) else _EVICT_S
