"""One POST through httpx, which an abort can cut off at any point.

One shared client slows to a crawl under hundreds of calls, and httpx's timeout is per read. So each call
borrows a transport with a single connection, whose socket the watchdog can shut.
"""

import math
import socket
import ssl
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx
from standardwebhooks import Webhook

from reach_routing import outcomes
from reach_routing.outcomes import Outcome
from reach_routing.payload import Object, dumps
from reach_tasks.protocols.call import Call, card_headers
from reach_tasks.settings import settings

#: A reply may spell its result with escapes and spaces, so its text may be this many times the limit.
_SLACK = 6


@dataclass(slots=True)
class Answer:
    """A 2xx reply."""

    status: int
    body: bytes


@cache
def tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


@lru_cache(maxsize=1024)
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)


class Line:
    def __init__(self, transport: httpx.BaseTransport) -> None:
        self.transport = transport
        self._socket: socket.socket | None = None

    @classmethod
    def to(cls, url: httpx.URL) -> "Line":
        direct = url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.host)
        return cls(httpx.HTTPTransport(verify=tls(), proxy=None if direct else getproxies().get(url.scheme)))

    def post(self, call: Call, url: str, headers: dict[str, str], content: bytes) -> Answer | Outcome:
        def watch(event: str, info: dict[str, Any]) -> None:
            if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                self._socket = info["return_value"].get_extra_info("socket")
            if call.aborted:
                self._cut()

        timeout = dict.fromkeys(("connect", "read", "write", "pool"), call.terms.timeout_ms / 1000)
        request = httpx.Request(
            "POST", _parsed(url), headers=headers, content=content, extensions={"timeout": timeout, "trace": watch}
        )
        call.start_clock()
        try:
            with call.interruptible(self._cut):
                return self._read(call, self.transport.handle_request(request))
        except httpx.DecodingError:
            return outcomes.invalid("the reply cannot be decompressed")
        except httpx.TransportError as error:
            if call.aborted or isinstance(error, httpx.TimeoutException):
                return outcomes.timed_out(call.terms.timeout_ms, call.terms.policy)
            if isinstance(error, httpx.ConnectError | httpx.ProxyError):
                return outcomes.unreachable(f"no connection to {request.url.netloc.decode()}: {error}", connected=False)
            return outcomes.unreachable(f"the connection was dropped: {error}", connected=True)

    def _read(self, call: Call, response: httpx.Response) -> Answer | Outcome:
        body = bytearray()
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > settings().max_payload_bytes * _SLACK:
                    break
        finally:
            response.close()
        if not response.is_success:
            wait_ms = _retry_after_ms(response.headers.get("Retry-After"))
            return outcomes.of_status(response.status_code, bytes(body), call.terms.policy, wait_ms)
        if len(body) > settings().max_payload_bytes * _SLACK:
            return outcomes.invalid(settings().refusal("max_payload_bytes", "result").message, "too_large")
        if call.aborted:  # a body that ends with its connection looks whole when it is cut
            return outcomes.timed_out(call.terms.timeout_ms, call.terms.policy)
        return Answer(response.status_code, bytes(body))

    def _cut(self) -> None:
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


_idle: dict[str, list[Line]] = defaultdict(list)


def post_to_agent(call: Call, body: Object) -> Answer | Outcome:
    url, text = call.card.endpoint or "", dumps(body)
    headers = card_headers(call.card) | {
        "Content-Type": "application/json",
        "Idempotency-Key": call.idempotency_key,
        "traceparent": call.traceparent,
    }
    if call.signing_secret:
        headers |= signature(call.signing_secret, call.step.lease or "", text)
    idle = _idle[url]
    try:
        # An idle connection can die just as it is used, which would leave an at-most-once outcome unknown.
        line = Line.to(_parsed(url)) if call.step.once else idle.pop()
    except IndexError:
        line = Line.to(_parsed(url))
    try:
        return line.post(call, url, headers, text.encode())
    finally:
        if call.aborted or call.step.once:
            line.transport.close()
        else:
            idle.append(line)


def signature(secret: str, message_id: str, text: str) -> dict[str, str]:
    """The headers of a Standard Webhook."""
    now = datetime.now(UTC)
    signed = Webhook(secret).sign(message_id, now, text)
    return {"webhook-id": message_id, "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signed}


def _retry_after_ms(header: str | None) -> int | None:
    if header is None:
        return None
    try:
        seconds = parsedate_to_datetime(header).timestamp() - time.time() if ":" in header else float(header)
        return max(math.ceil(seconds * 1000), 0)
    except (ValueError, OverflowError):
        return None
