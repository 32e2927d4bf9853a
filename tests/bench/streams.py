"""Streams from an HTTP agent, through a worker and a gateway, to one reader each."""

import asyncio
import gc
import json
import statistics
import time

import aiohttp
import uvloop

from reach import submit_task
from tests.bench.rig import apply, card, cpu_s

STREAMS, CHUNKS_A_SECOND, SECONDS = 200, 50, 10


def streams(stack):
    apply(card(stack, "writer", seconds=f"stream/{CHUNKS_A_SECOND}/{SECONDS}"))
    [worker], gateway = stack.workers("writer", concurrency=STREAMS), stack.gateway()
    parts = {"the worker": worker, "the gateway": gateway, "Redis": stack.redis}
    uvloop.run(_lags(stack, 1))  # so that each process has loaded what it needs
    gc.freeze()  # or the readers' own pauses would count as lag
    before = {name: cpu_s(each) for name, each in parts.items()}
    lags = uvloop.run(_lags(stack, STREAMS))
    assert len(lags) == STREAMS * CHUNKS_A_SECOND * SECONDS
    cuts = statistics.quantiles(lags, n=100)
    lag = f"half within {cuts[49]:.0f} ms, 99% within {cuts[98]:.0f} ms"
    yield f"{STREAMS} streams of {CHUNKS_A_SECOND} chunks a second: {lag}"
    yield "CPU a chunk: " + ", ".join(
        f"{(cpu_s(each) - before[name]) / len(lags) * 1e6:.0f} µs in {name}" for name, each in parts.items()
    )


async def _lags(stack, count):
    """In milliseconds. Each chunk is the time when the agent sent it, and the readers are there before the first."""
    task_ids = [submit_task.apply_async(["writer"], countdown=2).id for _ in range(count)]
    headers, lags = {"Authorization": f"Bearer {stack.admin_token}"}, []

    async def read(task_id):
        async with http.get(f"/v1/tasks/{task_id}/stream") as response:
            async for line in response.content:
                if line.startswith(b"data: ") and (event := json.loads(line[6:]))["type"] == "chunk":
                    lags.append((time.time() - event["data"]) * 1000)

    async with aiohttp.ClientSession(
        stack.gateway_url, headers=headers, connector=aiohttp.TCPConnector(limit=0)
    ) as http:
        await asyncio.gather(*map(read, task_ids))
    return lags
