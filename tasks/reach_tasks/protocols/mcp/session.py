"""A session with an MCP server: at a card's URL, or in a process that the worker's command line names."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from reach_routing.common.payload import Object
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Outcome
from reach_tasks.protocols.call import AgentRequest, Failed
from reach_tasks.protocols.mcp import stdio
from reach_tasks.protocols.mcp.failures import not_connected
from reach_tasks.protocols.mcp.http_transport import CONNECT_S, OLD_TRANSPORT, Exchange, Transport, current_exchange
from reach_tasks.protocols.mcp.listing import usable_tools
from reach_tasks.telemetry.logs import log

T = TypeVar("T")


class Session:
    """The SDK's client must be opened and closed by one task, which holds it until its last call has ended."""

    connect_s = CONNECT_S

    def __init__(self, outgoing: AgentRequest, headers: dict[str, str]) -> None:
        self.key = (outgoing.card.endpoint, headers)
        self.is_closing, self._users, self._unused = False, 0, asyncio.Event()
        self._client: asyncio.Future[Client | Outcome] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._hold(Exchange(outgoing)), context=Context())

    async def _hold(self, exchange: Exchange) -> None:
        current_exchange.set(exchange)
        try:
            await self._connect(exchange)
        except Exception as error:
            if not self._client.done():
                self._client.set_result(not_connected(error, exchange, self.connect_s))
        finally:
            self.is_closing = True

    async def _connect(self, exchange: Exchange) -> None:
        raise NotImplementedError

    async def _serve(self, streams: Any, mode: str = "auto") -> None:
        middleware: Any = [usable_tools, _blocks_as_written]
        client = Client(streams, mode=mode, validate_tool_results=False, cache=None, middleware=middleware)
        async with asyncio.timeout(self.connect_s) as limit, client:
            limit.reschedule(None)
            self._client.set_result(client)
            await self._unused.wait()
            limit.reschedule(asyncio.get_running_loop().time() + 1)

    async def client(self) -> Client:
        if isinstance(client := await asyncio.shield(self._client), Outcome):
            raise Failed(replace(client))
        return client

    async def use(self, action: Callable[[Client], Awaitable[T]]) -> T:
        self._users += 1
        try:
            return await action(await self.client())
        finally:
            self._users -= 1
            if self.is_closing:
                self.close_when_unused()

    def close_when_unused(self) -> None:
        self.is_closing = True
        if not self._users:
            self._unused.set()


class HttpSession(Session):
    async def _connect(self, exchange: Exchange) -> None:
        url, timeout = self.key[0] or "", httpx2.Timeout(None, connect=CONNECT_S)
        async with httpx2.AsyncClient(
            transport=Transport(httpx2.URL(url)), headers=self.key[1], timeout=timeout
        ) as http:
            try:
                await self._serve(
                    streamable_http_client(
                        url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
                    )
                )
            except Exception:
                if not self._client.done() and exchange.status in (400, 404, 405):
                    await _check_transport(http, url, exchange)
                raise


class StdioSession(Session):
    #: `npx` and `uvx` first download their server.
    connect_s = 300

    def __init__(self, outgoing: AgentRequest, command: stdio.Command) -> None:
        self._command, self._agent_id, self._status = command, outgoing.card.agent_id, list[int]()
        super().__init__(outgoing, {})

    async def _connect(self, exchange: Exchange) -> None:
        """The handshake comes first, since some older servers exit at any other first message."""
        for mode in ("legacy", "auto"):
            try:
                return await self._serve(stdio.started(self._command, self._on_exit), mode)
            except Exception as error:
                if self._status:
                    cause = f"its server exited as it started, with status {self._status[0]}"
                    raise Failed(outcomes.unreachable(cause, connected=False)) from None
                if self._client.done() or mode == "auto" or not _is_refusal(error):
                    raise
        return None

    def _on_exit(self, status: int) -> None:
        self._status.append(status)
        if self._client.done():
            log.warning("its MCP server exited, and will be started again", agent_id=self._agent_id, status=status)
        self.close_when_unused()


def _is_refusal(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return _is_refusal(error.exceptions[0])
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)


async def _check_transport(http: httpx2.AsyncClient, url: str, exchange: Exchange) -> None:
    """A server on the old transport refuses a POST, and greets a GET."""
    current_exchange.set(seen := Exchange(exchange.outgoing))
    with suppress(httpx2.HTTPError, TimeoutError):
        async with asyncio.timeout(2):
            await http.get(url, headers={"Accept": "text/event-stream"})
    if seen.failure and seen.failure.cause == OLD_TRANSPORT:
        exchange.failure = seen.failure


async def _blocks_as_written(message: Any, send: Callable[[Any], Awaitable[Object]]) -> Object:
    """The SDK would refuse a whole result for a kind of block that it does not know, and drop unknown fields."""
    result = await send(message)
    blocks = result.get("content") or []
    is_result = message.method == "tools/call" and result.keys() & {"content", "structuredContent"}
    if not (is_result and isinstance(blocks, list) and all(isinstance(block, dict) for block in blocks)):
        return result
    current_exchange.get().blocks = blocks
    return result | {"content": []}
