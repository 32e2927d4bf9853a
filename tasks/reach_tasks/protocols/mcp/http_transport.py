"""The HTTP beneath the SDK's client."""

import re
from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass, field

import httpx2

from reach_routing.common.payload import Object
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks.network import USER_AGENT, proxy_for, tls
from reach_tasks.protocols.call import AgentRequest
from reach_tasks.protocols.http_transport import longest_reply, retry_after_ms, too_large

CONNECT_S = 10
#: In JSON text: an escaped backslash, a whole surrogate pair, or (the group) half of one.
_ESCAPES = re.compile(rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F]\w\w)")
#: How a server on the transport that MCP has replaced begins its stream.
_OLD_GREETING = re.compile(rb"^event: ?endpoint\r?$", re.M)
OLD_TRANSPORT = (
    "it speaks MCP's old HTTP+SSE transport; give its streamable HTTP endpoint, usually /mcp, "
    "or run it over stdio with `reach worker --mcp`"
)


@dataclass
class Exchange:
    """What the transport beneath the SDK saw of one call. The SDK's own errors keep too little of it."""

    outgoing: AgentRequest
    headers: dict[str, str] = field(default_factory=dict)
    #: How many of its requests the server may have acted on.
    delivered: int = 0
    #: The last request's status, and its failure.
    status: int = 0
    failure: Outcome | None = None
    had_lone_surrogate: bool = False
    #: For the tools that a listing had to leave out.
    warnings: list[str] = field(default_factory=list)
    #: A tool's content blocks, as it wrote them.
    blocks: list[Object] = field(default_factory=list)

    def without_lone_surrogates(self, json_text: bytes) -> bytes:
        """Replaces each lone surrogate with U+FFFD, since the SDK would refuse the reply."""

        def whole(escape: re.Match[bytes]) -> bytes:
            self.had_lone_surrogate |= bool(escape[1])
            return rb"\ufffd" if escape[1] else escape[0]

        return _ESCAPES.sub(whole, json_text)


current_exchange: ContextVar[Exchange] = ContextVar("exchange")


class Transport(httpx2.AsyncBaseTransport):
    """Adds each call's headers, limits each reply's size, and records what happened in the current `Exchange`."""

    def __init__(self, url: httpx2.URL) -> None:
        def transport(kept: int | None) -> httpx2.AsyncHTTPTransport:
            limits = httpx2.Limits(max_connections=None, max_keepalive_connections=kept, keepalive_expiry=2)
            return httpx2.AsyncHTTPTransport(verify=tls(), proxy=proxy_for(str(url)), limits=limits)

        # An idle connection can die just as it is used, which would leave an at-most-once outcome unknown.
        self._pooled, self._fresh = transport(32), transport(0)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = current_exchange.get()
        if request.headers.get("User-Agent", "python-httpx").startswith("python-httpx"):  # and not the card's own
            request.headers["User-Agent"] = USER_AGENT
        request.headers.update(exchange.headers)
        exchange.delivered, exchange.status, exchange.failure = exchange.delivered + 1, 0, None
        try:
            response = await (self._fresh if exchange.outgoing.is_once else self._pooled).handle_async_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            exchange.delivered -= 1
            cause = f"no connection to {request.url.netloc.decode()}: {error}"
            exchange.failure = outcomes.unreachable(cause, connected=False)
            raise
        response.request, exchange.status = request, response.status_code
        headers = {name: value for name, value in response.headers.items() if name != "content-encoding"}
        bounded = httpx2.Response(response.status_code, headers=headers, stream=_Bounded(response, exchange))
        if not response.is_success:
            exchange.delivered -= response.is_client_error
            wait_ms = retry_after_ms(response.headers)
            exchange.failure = outcomes.of_status(
                exchange.status, await bounded.aread(), exchange.outgoing.terms.policy, wait_ms
            )
        return bounded

    async def aclose(self) -> None:
        await self._pooled.aclose()
        await self._fresh.aclose()


class _Bounded(httpx2.AsyncByteStream):
    """Limits a reply by its decompressed size, and replaces its lone surrogates."""

    def __init__(self, response: httpx2.Response, exchange: Exchange) -> None:
        self._response, self._exchange = response, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room, held = longest_reply(), bytearray()
        async for chunk in self._response.aiter_bytes():
            if (room := room - len(chunk)) < 0:
                await self._give_up(too_large())
            held += chunk
            if _OLD_GREETING.search(held, 0, 200):
                await self._give_up(Outcome(Kind.FINAL, cause=OLD_TRANSPORT))
            if b"\n" in chunk or b"\r" in chunk:  # no escape spans lines, and every event ends with one
                end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
                yield self._exchange.without_lone_surrogates(bytes(held[:end]))
                del held[:end]
        yield self._exchange.without_lone_surrogates(bytes(held))

    async def _give_up(self, failure: Outcome) -> None:
        self._exchange.failure = failure
        await self._response.aclose()
        raise httpx2.ReadError(failure.cause)

    async def aclose(self) -> None:
        await self._response.aclose()
