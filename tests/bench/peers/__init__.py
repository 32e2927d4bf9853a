"""One module for each system. `start(stack)` gives its worker process and its four scenarios."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx

BATCH, CHAIN, FAN_OUT = 1000, 10, 100
_local = threading.local()
_tls = cache(httpx.create_ssl_context)


@dataclass
class Running:
    worker: Any
    round_trip: Callable
    batch: Callable
    chain: Callable
    fan_out: Callable


def call_agent(params):
    """What a peer's task does: one POST, on a connection that its thread keeps."""
    if not hasattr(_local, "client"):
        _local.client = httpx.Client(verify=_tls(), trust_env=False)
    return _local.client.post(os.environ["BENCH_AGENT_URL"], json={"params": params}).json()["result"]
