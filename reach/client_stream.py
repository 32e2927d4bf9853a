"""A task's stream over the gateway. A connection that breaks is resumed where it broke."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from urllib.parse import quote

import httpx

from reach_routing.common.payload import Object
from reach_tasks import sse

#: A gateway sends a keep-alive every 15 s.
_TIMEOUT = httpx.Timeout(40, connect=3)


async def events(
    url: str,
    task_id: str,
    headers: dict[str, str],
    options: Object,
    pause_after: Callable[[httpx.Response | None, float], float],
) -> AsyncGenerator[Object]:
    """`options` are httpx's. `pause_after` is given a refusal, or none, and when the trouble began; it may raise."""
    address, since = f"{url}/v1/tasks/{quote(task_id, safe='')}/stream", None
    async with httpx.AsyncClient(**options, headers=headers, timeout=_TIMEOUT) as http:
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
            await asyncio.sleep(pause_after(refusal, since))
