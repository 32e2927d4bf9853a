"""A worker's health check."""

import socket

from reach_tasks.ledger import keys, store


def has_worker_here(agent_id: str) -> bool:
    """Whether Redis has just heard from a worker of this agent on this host. A container is a host of its own."""
    [present] = store.exchange(("ZRANGE", keys.WORKERS + agent_id, store.now_ms(), "+inf", "BYSCORE"))
    return any(f"@{socket.gethostname()}#".encode() in name for name in present)
