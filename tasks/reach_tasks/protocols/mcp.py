"""`protocol: mcp`: call a tool over streamable HTTP, with the SDK's client.

The SDK is asynchronous, so a process has one thread for its event loop. A worker keeps one session for all its calls.
The SDK is only ever given a URL's transport, so no card can make it start a command.
"""

import asyncio
import json
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError
from contextvars import Context, ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import httpx2
import mcp_types
import uvloop
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import validate_server_result
from mcp_types.version import KNOWN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from reach_routing import outcomes
from reach_routing.errors import spell
from reach_routing.fleets.cards import Card
from reach_routing.fleets.discovery import Listed, Listing, left_out, printable
from reach_routing.outcomes import Kind, Outcome
from reach_routing.payload import Object
from reach_tasks.protocols.call import Call, Errand, Failed, Protocol, card_headers
from reach_tasks.protocols.posting import longest_reply, proxy_for, retry_after_ms, tls, too_large
from reach_tasks.telemetry import tracing

T = TypeVar("T")
_CONNECT_S, _MOST_PAGES, _MOST_TOOLS = 10, 100, 5000

for _name in ("mcp", "client"):  # with no handler, the SDK's logs would print tracebacks under a command's own message
    logging.getLogger(_name).addHandler(logging.NullHandler())


@dataclass
class _Notes:
    """What the HTTP beneath the SDK saw of one errand. The SDK's own errors keep too little of it."""

    errand: Errand
    headers: dict[str, str] = field(default_factory=dict)
    #: The requests that the server may have acted on.
    taken: int = 0
    #: The last request's status, and its failure.
    status: int = 0
    failure: Outcome | None = None
    #: For the tools that a listing had to leave out.
    warnings: list[str] = field(default_factory=list)


_notes: ContextVar[_Notes] = ContextVar("notes")


class _Wire(httpx2.AsyncBaseTransport):
    """Adds each call's headers, bounds each reply, and takes notes."""

    def __init__(self, url: httpx2.URL) -> None:
        def transport(kept: int | None) -> httpx2.AsyncHTTPTransport:
            limits = httpx2.Limits(max_connections=None, max_keepalive_connections=kept, keepalive_expiry=2)
            return httpx2.AsyncHTTPTransport(verify=tls(), proxy=proxy_for(url.scheme, url.host), limits=limits)

        # An idle connection can die just as it is used, which would leave an at-most-once outcome unknown.
        self._pooled, self._fresh = transport(32), transport(0)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        notes = _notes.get()
        request.headers.update(notes.headers)
        notes.taken, notes.status, notes.failure = notes.taken + 1, 0, None
        try:
            response = await (self._fresh if notes.errand.is_once else self._pooled).handle_async_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            notes.taken -= 1
            cause = f"no connection to {request.url.netloc.decode()}: {error}"
            notes.failure = outcomes.unreachable(cause, connected=False)
            raise
        response.request, notes.status = request, response.status_code
        headers = {name: value for name, value in response.headers.items() if name != "content-encoding"}
        bounded = httpx2.Response(response.status_code, headers=headers, stream=_Bounded(response, notes))
        if not response.is_success:
            notes.taken -= response.is_client_error
            wait_ms = retry_after_ms(response.headers.get("Retry-After"))
            notes.failure = outcomes.of_status(notes.status, await bounded.aread(), notes.errand.terms.policy, wait_ms)
        return bounded

    async def aclose(self) -> None:
        await self._pooled.aclose()
        await self._fresh.aclose()


class _Bounded(httpx2.AsyncByteStream):
    """Counts a reply once it is decompressed."""

    def __init__(self, response: httpx2.Response, notes: _Notes) -> None:
        self._response, self._notes = response, notes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = longest_reply()
        async for chunk in self._response.aiter_bytes():
            if (room := room - len(chunk)) < 0:
                self._notes.failure = too_large()
                await self._response.aclose()
                raise httpx2.ReadError("the reply is too large")
            yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class _Session:
    """The SDK's client must be opened and closed by one task, which holds it until it is retired and unused."""

    def __init__(self, errand: Errand, headers: dict[str, str]) -> None:
        self.key = (errand.card.endpoint or "", headers)
        self.is_retired, self._users, self._unused = False, 0, asyncio.Event()
        self._client: asyncio.Future[Client | Outcome] = asyncio.get_running_loop().create_future()
        self.holder = asyncio.create_task(self._hold(_Notes(errand)), context=Context())

    async def _hold(self, notes: _Notes) -> None:
        _notes.set(notes)
        url, headers = self.key
        timeout = httpx2.Timeout(None, connect=_CONNECT_S)
        try:
            async with httpx2.AsyncClient(transport=_Wire(httpx2.URL(url)), headers=headers, timeout=timeout) as http:
                streams = streamable_http_client(
                    url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
                )
                client = Client(streams, validate_tool_results=False, cache=None, middleware=[_usable_tools])
                async with asyncio.timeout(_CONNECT_S) as limit, client:
                    limit.reschedule(None)
                    self._client.set_result(client)
                    await self._unused.wait()
                    limit.reschedule(asyncio.get_running_loop().time() + 1)
        except Exception as error:
            if not self._client.done():
                self._client.set_result(_not_connected(error, notes))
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


class Caller(Protocol):
    def __init__(self) -> None:
        self._loop, self._is_worker = uvloop.new_event_loop(), False
        self._session: _Session | None = None
        threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True).start()

    def prepare(self, card: Card) -> None:
        super().prepare(card)
        self._is_worker = True

    def discover(self, errand: Errand) -> Listing:
        return self._run(_Notes(errand), _list_tools, keep=self._is_worker)

    def __call__(self, call: Call) -> Outcome:
        meta: Any = tracing.headers(call.traceparent)
        notes = _Notes(call, call.headers())
        result = self._run(notes, lambda client: client.call_tool(call.remote_name, call.params, meta=meta), keep=True)
        text = "\n".join(block.text for block in result.content if block.type == "text")
        if result.is_error:
            return outcomes.of_reply({"status": "failed_final", "error": printable(text, 500) or "the tool failed"})
        if result.structured_content is not None:
            return Outcome(Kind.SUCCESS, result=result.structured_content)
        blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
        is_text = all(block.type == "text" for block in result.content)
        return Outcome(Kind.SUCCESS, result={"text": text} | ({} if is_text else {"content": blocks}))

    def _run(self, notes: _Notes, action: Callable[[Client], Awaitable[T]], *, keep: bool) -> T:
        errand, headers = notes.errand, card_headers(notes.errand.card)
        errand.start_clock()
        if errand.aborted:
            raise Failed(errand.timed_out())
        running = asyncio.run_coroutine_threadsafe(self._in_session(notes, headers, action, keep), self._loop)

        def cut() -> None:
            running.cancel()  # the SDK tells the server

        try:
            with errand.interruptible(cut):
                if errand.aborted:
                    cut()
                return running.result()
        except CancelledError:
            raise Failed(errand.timed_out()) from None

    async def _in_session(
        self, notes: _Notes, headers: dict[str, str], action: Callable[[Client], Awaitable[T]], keep: bool
    ) -> T:
        _notes.set(notes)
        may_renew = keep
        while True:
            session = self._shared(notes.errand, headers) if keep else _Session(notes.errand, headers)
            try:
                return await session.use(action)
            except Failed:
                raise
            except Exception as error:
                # A server that has restarted knows neither the session nor, perhaps, the version agreed in it.
                is_stale = notes.status in (400, 404) and not notes.taken and not _is_from_the_tool(error)
                if is_stale or session.holder.done():
                    session.retire()
                if not (is_stale and may_renew):
                    raise Failed(_failure(error, notes)) from None
                may_renew = False
            finally:
                if not keep:
                    session.retire()
                    await asyncio.wait([session.holder], timeout=1)

    def _shared(self, errand: Errand, headers: dict[str, str]) -> _Session:
        if self._session and self._session.key != (errand.card.endpoint, headers):
            self._session.retire()
        if not self._session or self._session.is_retired:
            self._session = _Session(errand, headers)
        return self._session


async def _list_tools(client: Client) -> Listing:
    listing, cursor = Listing(warnings=_notes.get().warnings), None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        listing.entries += map(_listed, page.tools)
        if not (cursor := page.next_cursor):
            return listing
        if len(listing.entries) + len(listing.warnings) > _MOST_TOOLS:
            break
    raise Failed(outcomes.invalid(f"its list of tools goes on past {_MOST_PAGES} pages or {_MOST_TOOLS:,} tools"))


def _listed(tool: mcp_types.Tool) -> Listed:
    hints = tool.annotations or mcp_types.ToolAnnotations()
    return Listed(
        name=tool.name,
        description=tool.description or tool.title or "",
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        at_most_once=not (hints.read_only_hint or hints.idempotent_hint),
    )


async def _usable_tools(message: Any, send: Callable[[Any], Awaitable[Object]]) -> Object:
    """The SDK would refuse a whole list for one bad tool."""
    result = await send(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    version, usable = message.context.protocol_version, []
    for tool in result["tools"][: _MOST_TOOLS + 1]:
        try:
            validate_server_result("tools/list", version, result | {"tools": [tool]})
            cause = find_invalid_x_mcp_header(tool["inputSchema"])
        except ValidationError as invalid:
            if (place := invalid.errors()[0]["loc"])[:1] != ("tools",):
                raise
            cause = f"{spell(place[2:]) or 'it'}: {invalid.errors()[0]['msg']}"
        if cause:
            _notes.get().warnings.append(left_out(tool.get("name") if isinstance(tool, dict) else tool, cause))
        else:
            usable.append(tool)
    return result | {"tools": usable}


def _is_from_the_tool(error: BaseException) -> bool:
    """A tool that asks its caller for input gets this error, as an HTTP 400, when it may be halfway through."""
    return isinstance(error, MCPError) and error.code == mcp_types.MISSING_REQUIRED_CLIENT_CAPABILITY


def _failure(error: BaseException, notes: _Notes) -> Outcome:
    if _is_from_the_tool(error):
        return Outcome(
            Kind.REFUSED, cause="the tool asked for elicitation, sampling or roots, which Reach does not give"
        )
    if notes.failure:
        return replace(notes.failure, did_not_happen=not notes.taken)
    if isinstance(error, ConnectionClosedError | httpx2.TransportError):
        return outcomes.unreachable("the connection was dropped", connected=notes.taken > 0)
    if not isinstance(error, MCPError) or error.code == mcp_types.PARSE_ERROR:  # these would quote the reply
        return outcomes.invalid("the reply is not MCP")
    cause = f"MCP error {error.code}: {printable(error.message, 500)}"
    if error.code == mcp_types.INVALID_PARAMS:
        return Outcome(Kind.REFUSED, cause=cause, did_not_happen=notes.taken <= 1)
    is_broken = error.code in (mcp_types.INVALID_REQUEST, mcp_types.METHOD_NOT_FOUND)
    return Outcome(Kind.FINAL if is_broken else Kind.RETRYABLE, cause=cause)


def _not_connected(error: BaseException, notes: _Notes) -> Outcome:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    ours = f"Reach speaks {KNOWN_PROTOCOL_VERSIONS[0]} to {KNOWN_PROTOCOL_VERSIONS[-1]}"
    if isinstance(error, MCPError) and error.code == mcp_types.UNSUPPORTED_PROTOCOL_VERSION:
        theirs = error.data.get("supported") if isinstance(error.data, dict) else None
        outcome = outcomes.invalid(f"it speaks MCP {json.dumps(theirs)[:200]}; {ours}", "agent_failed")
    elif isinstance(error, RuntimeError) and "protocol version" in str(error):
        outcome = outcomes.invalid(
            f"it speaks MCP {printable(str(error).rpartition(': ')[2], 40)}; {ours}", "agent_failed"
        )
    elif isinstance(error, TimeoutError):
        outcome = outcomes.unreachable(f"no session within {_CONNECT_S} s", connected=False)
    else:
        outcome = _failure(error, notes)
    return replace(outcome, did_not_happen=True)
