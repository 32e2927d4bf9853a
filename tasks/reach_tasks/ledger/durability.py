"""Whether Redis would remember a write after a kill or a failover. An at-most-once call waits until it would."""

import re
import time

from reach_tasks.ledger import location, store

CHANNEL = "reach:replicated"
_WAIT_MS = 1000
#: A replica whose link broke can still be promoted, so it gets this long to come back.
_RECONNECT_S = 10
_replica_missing_since: float | None = None


def is_durable() -> bool:
    """Whether every write so far is in Redis's file, and on a replica if there is one."""
    persistence, replication = store.exchange(("INFO", "persistence"), ("INFO", "replication"))
    # While a sync is under way, `appendfsync everysec` answers first and writes its file up to 2 s later.
    if re.search(rb"aof_buffer_length:[1-9]", persistence):
        return False
    if not _expects_replica(replication):
        return True
    # WAIT covers the connection's own writes, and replication keeps their order. So write, then wait.
    return bool(store.exchange_apart(("PUBLISH", CHANNEL, ""), ("WAIT", 1, _WAIT_MS))[1])


def _expects_replica(replication: bytes) -> bool:
    global _replica_missing_since
    if location.uses_sentinel() or re.search(rb"connected_slaves:[1-9]|role:slave", replication):
        _replica_missing_since = None
        return True
    if b"repl_backlog_active:1" not in replication:  # Redis keeps a backlog for an hour after its last replica left
        return False
    since = _replica_missing_since = _replica_missing_since or time.monotonic()
    return time.monotonic() < since + _RECONNECT_S
