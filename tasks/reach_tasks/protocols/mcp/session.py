"""A session with an MCP server. The SDK only ever gets a URL's transport, so no card can make it start a command."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import replace
from typing import TypeVar

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from reach_routing.model.outcomes import Outcome
from reach_tasks.protocols.call import AgentRequest, Failed
from reach_tasks.protocols.mcp.failures import not_connected
from reach_tasks.protocols.mcp.listing import usable_tools
from reach_tasks.protocols.mcp.wire import CONNECT_S, Notes, Wire, current_notes

T = TypeVar("T")


class Session:
    """The SDK's client must be opened and closed by one task, which holds it until it is retired and unused."""

    def __init__(self, outgoing: AgentRequest, headers: dict[str, str]) -> None:
        self.key = (outgoing.card.endpoint or "", headers)
        self.is_retired, self._users, self._unused = False, 0, asyncio.Event()
        self._client: asyncio.Future[Client | Outcome] = asyncio.get_running_loop().create_future()
        self.holder = asyncio.create_task(self._hold(Notes(outgoing)), context=Context())

    async def _hold(self, notes: Notes) -> None:
        current_notes.set(notes)
        url, headers = self.key
        timeout = httpx2.Timeout(None, connect=CONNECT_S)
        try:
            async with httpx2.AsyncClient(transport=Wire(httpx2.URL(url)), headers=headers, timeout=timeout) as http:
                streams = streamable_http_client(
                    url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
                )
                client = Client(streams, validate_tool_results=False, cache=None, middleware=[usable_tools])
                async with asyncio.timeout(CONNECT_S) as limit, client:
                    limit.reschedule(None)
                    self._client.set_result(client)
                    await self._unused.wait()
                    limit.reschedule(asyncio.get_running_loop().time() + 1)
        except Exception as error:
            if not self._client.done():
                self._client.set_result(not_connected(error, notes))
        finally:
            self.is_retired = True

    async def use(self, action: Callable[[Client], Awaitable[T]]) -> T:
        self._users += 1
        try:
            if isinstance(client := await asyncio.shield(self._client), Outcome):
                raise Failed(replace(client))
            return await action(client)
        finally:
            self._users -= 1
            if self.is_retired:
                self.retire()

    def retire(self) -> None:
        self.is_retired = True
        if not self._users:
            self._unused.set()
