"""Under `reach serve`: one run of a tool, which a request that repeats it can join, and the answer that it makes."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from starlette.responses import Response, StreamingResponse

from reach_tasks.sse import MEDIA_TYPE

RESET = b"event: reset\ndata: null\n\n"


@dataclass(frozen=True)
class Reply:
    json: bytes
    is_success: bool


class Run:
    def __init__(self) -> None:
        self._loop, self._grown = asyncio.get_running_loop(), asyncio.Event()
        #: What it has streamed, as server-sent events.
        self.events: list[bytes] = []
        self.reply: Reply | None = None

    @property
    def size(self) -> int:
        return sum(len(event) + 40 for event in self.events) + len(self.reply.json if self.reply else b"")

    def stream(self, chunk: str | None) -> None:
        """From any thread."""
        event = RESET if chunk is None else f"event: chunk\ndata: {chunk}\n\n".encode()
        self._loop.call_soon_threadsafe(self._add, event)

    def end(self, reply: Reply) -> None:
        self.reply = reply
        self._wake()

    async def streamed(self) -> AsyncIterator[bytes]:
        """From its start until it has a reply."""
        sent = 0
        while sent < len(self.events) or not self.reply:
            if fresh := self.events[sent:]:
                sent += len(fresh)
                yield b"".join(fresh)
            else:
                await self._grown.wait()

    def _add(self, event: bytes) -> None:
        if not self.reply:
            self.events.append(event)
            self._wake()

    def _wake(self) -> None:
        self._grown.set()
        self._grown.clear()


async def as_response(parts: AsyncIterator[bytes | Reply]) -> Response:
    """Plain JSON, unless something is streamed before the reply."""
    first = await anext(parts)
    if isinstance(first, Reply):
        return Response(first.json, media_type="application/json")

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for part in parts:
            yield b"event: reply\ndata: %s\n\n" % part.json if isinstance(part, Reply) else part

    return StreamingResponse(body(), media_type=MEDIA_TYPE, headers={"X-Accel-Buffering": "no"})
