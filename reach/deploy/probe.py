"""A worker's health check."""

import socket

from reach_tasks.storage import keys, store


def has_worker_here(agent_id: str) -> bool:
    """Whether Redis has just heard from a worker of this agent on this host. A container is a host of its own."""
    [(now_s, _)] = store.exchange(("TIME",))
    [present] = store.exchange(("ZRANGE", keys.WORKERS + agent_id, int(now_s) * 1000, "+inf", "BYSCORE"))
    return any(f"@{socket.gethostname()}#".encode() in name for name in present)
