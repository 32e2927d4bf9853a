"""One POST through httpx, which an abort can cut off at any point.

One shared client slows to a crawl under hundreds of calls, and httpx's timeout is per read. So each call
borrows a transport with a single connection, whose socket the watchdog can shut.
"""

import math
import socket
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

import httpx
from standardwebhooks import Webhook

from reach_routing.common.payload import Object, dumps
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Outcome
from reach_tasks.network import USER_AGENT, proxy_for, tls
from reach_tasks.protocols.call import AgentRequest, Call
from reach_tasks.settings import settings

#: A reply may spell its result with escapes and spaces, so its text may be this many times the limit.
_SLACK = 6


@dataclass(slots=True)
class Answer:
    """A 2xx reply."""

    status: int
    body: bytes


@lru_cache(maxsize=1024)
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)


def longest_reply() -> int:
    return settings().max_payload_bytes * _SLACK


def too_large() -> Outcome:
    return outcomes.invalid(settings().refusal("max_payload_bytes", "result").message, "too_large")


class Connection:
    def __init__(self, transport: httpx.BaseTransport) -> None:
        self.transport = transport
        self._socket: socket.socket | None = None

    @classmethod
    def to(cls, url: httpx.URL) -> "Connection":
        return cls(httpx.HTTPTransport(verify=tls(), proxy=proxy_for(url)))

    def post(self, call: AgentRequest, url: str, headers: dict[str, str], content: bytes | None) -> Answer | Outcome:
        """With no content, a GET."""

        def watch(event: str, info: dict[str, Any]) -> None:
            if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                self._socket = info["return_value"].get_extra_info("socket")
            if call.aborted:
                self._cut()

        # Once there is a socket the watchdog keeps the time, which saves a system call on each read and write.
        timeout = {"connect": call.terms.timeout_ms / 1000}
        method, extensions = "GET" if content is None else "POST", {"timeout": timeout, "trace": watch}
        request = httpx.Request(method, _parsed(url), headers=headers, content=content, extensions=extensions)
        request.headers.setdefault("User-Agent", USER_AGENT)
        call.start_clock()
        try:
            with call.interruptible(self._cut):
                return self._read(call, self.transport.handle_request(request))
        except httpx.DecodingError:
            return outcomes.invalid("the reply cannot be decompressed")
        except httpx.TransportError as error:
            if call.aborted or isinstance(error, httpx.TimeoutException):
                return call.timed_out()
            if isinstance(error, httpx.ConnectError | httpx.ProxyError):
                return outcomes.unreachable(f"no connection to {request.url.netloc.decode()}: {error}", connected=False)
            return outcomes.unreachable(f"the connection was dropped: {error}", connected=True)

    def _read(self, call: AgentRequest, response: httpx.Response) -> Answer | Outcome:
        body = bytearray()
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > longest_reply():
                    break
        finally:
            response.close()
        if not response.is_success:
            wait_ms = retry_after_ms(response.headers)
            return outcomes.of_status(response.status_code, bytes(body), call.terms.policy, wait_ms)
        if len(body) > longest_reply():
            return too_large()
        if call.aborted:  # a body that ends with its connection looks whole when it is cut
            return call.timed_out()
        return Answer(response.status_code, bytes(body))

    def _cut(self) -> None:
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


_idle: dict[str, list[Connection]] = defaultdict(list)


def post_to_agent(call: Call, body: Object) -> Answer | Outcome:
    text, headers = dumps(body), call.headers() | {"Content-Type": "application/json"}
    if call.signing_secret:
        headers |= signature(call.signing_secret, call.step.lease or "", text)
    return send_to_agent(call, call.card.endpoint or "", headers, text.encode())


def send_to_agent(outgoing: AgentRequest, url: str, headers: dict[str, str], content: bytes | None) -> Answer | Outcome:
    """`url` has the origin of the card's endpoint."""
    idle = _idle[outgoing.card.endpoint or ""]
    try:
        # An idle connection can die just as it is used, which would leave an at-most-once outcome unknown.
        connection = Connection.to(_parsed(url)) if outgoing.is_once else idle.pop()
    except IndexError:
        connection = Connection.to(_parsed(url))
    try:
        return connection.post(outgoing, url, headers, content)
    finally:
        if outgoing.aborted or outgoing.is_once:
            connection.transport.close()
        else:
            idle.append(connection)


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
