"""One HTTP request through httpx, which a timeout or an abort cuts off at any point."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache

import httpx
from standardwebhooks import Webhook

from reach_routing.common.payload import Object, dumps
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Outcome
from reach_tasks import sse
from reach_tasks.network import USER_AGENT, proxy_for, tls
from reach_tasks.protocols.call import AgentRequest, Call, Failed
from reach_tasks.settings import settings

#: A reply may spell its result with escapes and spaces, so its text may be this many times the limit.
_SLACK = 6


@dataclass(slots=True)
class Answer:
    """A 2xx reply."""

    status: int
    body: bytes


#: Reads a 2xx reply that is made of server-sent events.
EventReader = Callable[[httpx.Response], Awaitable[Answer | Outcome]]


@lru_cache(maxsize=1024)
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)


def longest_reply() -> int:
    return settings().max_payload_bytes * _SLACK


def too_large() -> Outcome:
    return outcomes.invalid(settings().refusal("max_payload_bytes", "result").message, "too_large")


def send(
    outgoing: AgentRequest,
    url: str,
    headers: dict[str, str],
    content: bytes | None,
    transport: httpx.AsyncBaseTransport | None = None,
    read_events: EventReader | None = None,
) -> Answer | Outcome:
    """A POST, or with no content a GET. A `transport` that is given serves this request alone."""
    if "user-agent" not in map(str.lower, headers):
        headers = headers | {"User-Agent": USER_AGENT}
    request = httpx.Request("GET" if content is None else "POST", _parsed(url), headers=headers, content=content)
    if transport is None and (proxy := _proxy_for(url)):
        transport = httpx.AsyncHTTPTransport(verify=tls(), proxy=proxy)
    try:
        return outgoing.complete(_exchange(outgoing, request, transport, read_events))
    except Failed as failed:
        return failed.outcome
    except sse.EventTooLarge:
        return too_large()
    except httpx.DecodingError:
        return outcomes.invalid("the reply cannot be decompressed")
    except (httpx.ConnectError, httpx.ProxyError) as error:
        return outcomes.unreachable(f"no connection to {request.url.netloc.decode()}: {error}", connected=False)
    except httpx.TransportError as error:
        return outcomes.unreachable(f"the connection was dropped: {error}", connected=True)


_proxy_for = lru_cache(maxsize=1024)(proxy_for)


@cache
def _shared_transport(*, reuse: bool) -> httpx.AsyncBaseTransport:
    from reach_tasks.protocols.aiohttp_transport import AiohttpTransport  # most commands make no request

    return AiohttpTransport(reuse=reuse)


async def _exchange(
    outgoing: AgentRequest,
    request: httpx.Request,
    own: httpx.AsyncBaseTransport | None,
    read_events: EventReader | None,
) -> Answer | Outcome:
    # An idle connection can die just as it is used, which would leave an at-most-once outcome unknown.
    transport = own or _shared_transport(reuse=not outgoing.is_once)
    try:
        return await _read(outgoing, await transport.handle_async_request(request), read_events)
    finally:
        if own:
            await own.aclose()


async def _read(outgoing: AgentRequest, response: httpx.Response, read_events: EventReader | None) -> Answer | Outcome:
    body = bytearray()
    try:
        if read_events and sse.is_event_stream(response):
            return await read_events(response)
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > longest_reply():
                break
    finally:
        await response.aclose()
    if not response.is_success:
        wait_ms = retry_after_ms(response.headers)
        return outcomes.of_status(response.status_code, bytes(body), outgoing.terms.policy, wait_ms)
    return too_large() if len(body) > longest_reply() else Answer(response.status_code, bytes(body))


def post_to_agent(call: Call, body: Object, read_events: EventReader | None = None) -> Answer | Outcome:
    text, headers = dumps(body), call.headers() | {"Content-Type": "application/json"}
    if call.signing_secret:
        headers |= signature(call.signing_secret, call.step.lease or "", text)
    return send(call, call.card.endpoint or "", headers, text.encode(), read_events=read_events)


def signature(secret: str, message_id: str, text: str) -> dict[str, str]:
    """The headers of a Standard Webhook."""
    now = datetime.now(UTC)
    signed = Webhook(secret).sign(message_id, now, text)
    return {"webhook-id": message_id, "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signed}


def retry_after_ms(headers: Mapping[str, str]) -> int | None:
    """The wait that a response asks for, in `retry-after-ms` or else `Retry-After`. Names may be in any letter case."""
    given = {name.lower(): value for name, value in headers.items()}
    with suppress(KeyError, ValueError, OverflowError):
        return max(math.ceil(float(given["retry-after-ms"])), 0)
    with suppress(KeyError, ValueError, OverflowError):
        text = given["retry-after"]
        seconds = _seconds_until(parsedate_to_datetime(text)) if ":" in text else float(text)
        return max(math.ceil(seconds * 1000), 0)
    return None


def _seconds_until(date: datetime) -> float:
    """An HTTP date is in UTC, also in the old form that names no zone."""
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
