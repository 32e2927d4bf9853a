"""One task's round trip through each way in, to an agent that gives its params back."""

import asyncio
import json
import statistics
import subprocess
import time
from contextlib import AsyncExitStack

from reach import AsyncReachClient, ReachClient, submit_task
from reach.local.supervisor import reach
from tests.bench.compare import figure, table
from tests.bench.rig import PARAMS, apply, card, median_ms

TIMES, TIMES_OF_A_COMMAND = 40, 3
PAYLOADS = {
    "small": PARAMS,
    "100 KB of text": {"text": "All about the weather in Oslo. " * 3226},
    "100 KB of records": {
        "rows": [{"id": n, "city": f"Oslo {n:04}", "tags": ["wet", "cold"], "degrees": 1.5} for n in range(1540)]
    },
}


def interfaces(stack, options):
    apply(card(stack, "echo", seconds="echo"))
    stack.workers("echo")
    stack.gateway()

    def command(params):
        words = reach("submit", "echo", "--params", "-", "--wait", "--json")
        return json.loads(subprocess.run(words, input=json.dumps(params).encode(), capture_output=True).stdout)[
            "result"
        ]

    def timed(call, times=TIMES):
        assert all(call(params) == params for params in PAYLOADS.values())
        return [median_ms(lambda params=params: call(params), times) for params in PAYLOADS.values()]

    with ReachClient(stack.gateway_url, stack.admin_token) as client:
        rows = {
            "`.delay().get()`": timed(lambda params: submit_task.delay("echo", params).get(timeout=60)["result"]),
            "`ReachClient.call`": timed(lambda params: client.call("echo", params)),
            **asyncio.run(_awaited(stack)),
            "`reach submit --wait`": timed(command, TIMES_OF_A_COMMAND),
        }
    yield table("a round trip, ms", PAYLOADS, {name: map(figure, each) for name, each in rows.items()})


async def _awaited(stack):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async def direct(params):
        return (await (await submit_task.delay_async("echo", params)).get_async(timeout=60))["result"]

    async def tool(params):
        return (await mcp.call_tool("echo", params)).structured_content

    async def timed(call, params):
        assert await call(params) == params
        times = []
        for _ in range(TIMES):
            began = time.perf_counter()
            await call(params)
            times.append((time.perf_counter() - began) * 1000)
        return statistics.median(times)

    async with AsyncExitStack() as opened:
        enter = opened.enter_async_context
        client = await enter(AsyncReachClient(stack.gateway_url, stack.admin_token))
        http = await enter(httpx2.AsyncClient(headers={"Authorization": f"Bearer {stack.admin_token}"}, timeout=60))
        mcp = await enter(Client(streamable_http_client(f"{stack.gateway_url}/mcp", http_client=http)))
        calls = {
            "`delay_async`, `get_async`": direct,
            "`AsyncReachClient.call`": lambda params: client.call("echo", params),
            "MCP, by its SDK": tool,
        }
        return {name: [await timed(call, params) for params in PAYLOADS.values()] for name, call in calls.items()}
