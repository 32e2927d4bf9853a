"""A task's stream over the gateway. A connection that breaks is resumed where it broke."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from urllib.parse import quote

import httpx

from reach.conversations import Conversations, read_answer
from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_tasks import iterating, sse

#: A gateway sends a keep-alive every 15 s.
_TIMEOUT = httpx.Timeout(40, connect=3)


def events(
    gateway: Conversations, task_id: str, timeout: float | None, *, is_relay: bool = False
) -> AsyncGenerator[Object]:
    late = TimeoutError(f"task {task_id} has not ended within {timeout} s")
    headers = gateway.headers | ({"Reach-Relay": "true"} if is_relay else {})
    return iterating.within(_events(gateway, task_id, headers), timeout, late)


async def _events(gateway: Conversations, task_id: str, headers: dict[str, str]) -> AsyncGenerator[Object]:
    address, since = f"{gateway.url}/v1/tasks/{quote(task_id, safe='')}/stream", None
    async with httpx.AsyncClient(**gateway.options, headers=headers, timeout=_TIMEOUT) as http:
        while True:
            refusal = None
            with suppress(httpx.TransportError):
                async with http.stream("GET", address) as response, aclosing(sse.events(response)) as sent:
                    if sse.is_event_stream(response):
                        since = None
                        async for each in sent:
                            if each.data:
                                http.headers["Last-Event-ID"] = each.id
                                event = json.loads(each.data)
                                is_last = event["type"] == "end"
                                yield event
                                if is_last:
                                    return
                    else:
                        await response.aread()
                        refusal = response
            since = since or time.monotonic()
            try:
                read_answer(refusal, gateway.url)
            except ReachError as error:
                await asyncio.sleep(gateway.pause_after(error, since))
            else:
                raise ReachError(
                    "gateway_unavailable", f"{gateway.url} did not answer with a stream, as a gateway would"
                )
