"""Server-sent events, read from an httpx response."""

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

import httpx

if TYPE_CHECKING:
    from httpx2 import ServerSentEvent

MEDIA_TYPE = "text/event-stream"


class EventTooLarge(Exception):
    pass


def is_event_stream(response: httpx.Response) -> bool:
    media_type: str = response.headers.get("content-type", "").partition(";")[0]
    return response.is_success and media_type.strip().lower() == MEDIA_TYPE


async def events(response: httpx.Response, longest: int | None = None) -> AsyncGenerator["ServerSentEvent"]:
    """An event of more than `longest` bytes raises `EventTooLarge`. The caller closes the response."""
    import httpx2  # for its parser; most processes never read a stream

    headers = {"Content-Type": f"{MEDIA_TYPE}; charset=utf-8-sig"}  # always UTF-8, and it may start with a BOM
    body = httpx2.Response(200, headers=headers, content=response.aiter_bytes(), request=httpx2.Request("GET", ""))
    try:
        async for event in httpx2.EventSource(body, max_event_size=longest):
            yield event
    except httpx2.SSEError:
        raise EventTooLarge from None
