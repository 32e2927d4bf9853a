"""What Reach adds to a call of an MCP tool. Run as a module with a port, this is the server."""

import asyncio
import statistics
import sys
import time

from reach import submit_task
from reach.local.listening import free_port, is_open
from reach.local.stack import eventually
from tests.bench.rig import PARAMS, ROOT, apply, card, median_ms, module

TIMES, ROUNDS = 100, 5


def mcp_call(stack):
    from mcp import Client

    def through(capability):
        return median_ms(lambda: submit_task.delay(capability, PARAMS).get(timeout=60), TIMES)

    async def direct():
        times = []
        async with Client(url) as client:
            for _ in range(TIMES):
                began = time.perf_counter()
                assert not (await client.call_tool("reads", PARAMS)).is_error
                times.append((time.perf_counter() - began) * 1000)
        return statistics.median(times)

    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    stack.run(module("tests.bench.mcp_call", port), "mcp", ROOT)
    eventually(lambda: is_open(port), 60)
    apply(card(stack, "ask"), {"agent_id": "tools", "protocol": "mcp", "endpoint": url})
    stack.workers("ask", "tools")
    rounds = [(asyncio.run(direct()), through("ask"), through("reads"), through("writes")) for _ in range(ROUNDS)]
    sdk, plain, reads, writes = (statistics.median(each) for each in zip(*rounds, strict=True))
    budget = sdk + 2 * plain
    yield (
        f"a call to an MCP tool: {reads / budget:.2f} times the SDK's own call ({sdk:.1f} ms) "
        f"plus two plain round trips ({plain:.1f} ms each), or {reads:.1f} ms"
    )
    yield f"the same for an at-most-once tool: {writes / budget:.2f} times, or {writes:.1f} ms"


def serve(port):
    from mcp.server.mcpserver import MCPServer
    from mcp_types import ToolAnnotations

    async def ask(city: str) -> dict[str, str]:
        return {"city": city}

    server = MCPServer("bench", log_level="ERROR")
    server.add_tool(ask, "reads", annotations=ToolAnnotations(read_only_hint=True))
    server.add_tool(ask, "writes")
    server.run("streamable-http", port=port)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
