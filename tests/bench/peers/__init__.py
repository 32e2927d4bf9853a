"""One module for each system. `start(stack)` gives its worker process and its four scenarios."""

import asyncio
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx

from reach_tasks.event_loop import complete
from tests.bench.rig import PARAMS

BATCH, CHAIN, FAN_OUT = 1000, 10, 100
LANES = 8
_local = threading.local()
_tls = cache(httpx.create_ssl_context)


@dataclass
class Running:
    worker: Any
    round_trip: Callable
    batch: Callable
    chain: Callable
    fan_out: Callable
    #: For those that can: so many quick calls, sent the fastest way; and so many sleeps of so many seconds.
    in_bulk: Callable | None = None
    think: Callable | None = None


def running_async(worker, chain, ask_many, fan_out, think_many):
    """For a peer whose producer is async."""
    return Running(
        worker,
        round_trip=lambda: complete(chain(1, PARAMS)),
        batch=lambda: complete(ask_many(BATCH)),
        chain=lambda: complete(chain(CHAIN, PARAMS)),
        fan_out=lambda: complete(fan_out()),
        in_bulk=lambda count: complete(ask_many(count)),
        think=lambda count, seconds: complete(think_many(seconds, count)),
    )


async def in_lanes(function, arguments):
    """An async producer is faster with a few calls under way than with one, or with all."""
    results = [None] * len(arguments)
    left = enumerate(arguments)

    async def lane():
        for place, argument in left:
            results[place] = await function(argument)

    await asyncio.gather(*(lane() for _ in range(LANES)))
    return results


def call_agent(params):
    """What a peer's task does: one POST, on a connection that its thread keeps."""
    if not hasattr(_local, "client"):
        _local.client = httpx.Client(verify=_tls(), trust_env=False)
    return _local.client.post(os.environ["BENCH_AGENT_URL"], json={"params": params}).json()["result"]
