"""Async generators with a time limit, and from code that blocks."""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from queue import SimpleQueue
from typing import TypeVar

from reach_tasks import event_loop

T = TypeVar("T")


async def within(items: AsyncGenerator[T], seconds: float | None, late: Exception) -> AsyncGenerator[T]:
    """Raises `late` once it has waited this long in all. The time that its reader takes does not count."""
    async with aclosing(items):
        while True:
            began = time.monotonic()
            try:
                async with asyncio.timeout(seconds):
                    item = await anext(items)
            except StopAsyncIteration:
                return
            except TimeoutError:
                raise late from None
            seconds = seconds and seconds - (time.monotonic() - began)
            yield item


def blocking(items: AsyncGenerator[T]) -> Generator[T]:
    """The same items, for a thread that may block. The generator runs on the shared loop, and only when asked."""
    wanted = asyncio.Semaphore(0)
    given: SimpleQueue[tuple[T] | Exception] = SimpleQueue()

    async def pump() -> None:
        try:
            async with aclosing(items):
                while await wanted.acquire():
                    given.put((await anext(items),))
        except Exception as error:
            given.put(error)

    loop = event_loop.shared_loop()
    pumping = asyncio.run_coroutine_threadsafe(pump(), loop)
    try:
        while True:
            loop.call_soon_threadsafe(wanted.release)
            if isinstance(item := given.get(), StopAsyncIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item[0]
    finally:
        pumping.cancel()
