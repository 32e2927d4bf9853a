"""A worker's health check."""

import socket

from reach_tasks.ledger import open_ledger


def has_worker_here(agent_id: str) -> bool:
    """Whether Redis has just heard from a worker of this agent on this host. A container is a host of its own."""
    return any(f"@{socket.gethostname()}#" in name for name in open_ledger().agents.workers(agent_id))
