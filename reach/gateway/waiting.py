"""Waiting for tasks to change. However many clients wait, they share one subscription."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from fastapi import Request

from reach.gateway.blocking import blocking
from reach.gateway.guard import authenticate
from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.model.steps import FINAL, STATUSES, Status
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle import reading
from reach_tasks.worker.loop import run_for_ever

SETTLED = (*FINAL, Status.NEED_HANDOVER)
#: A notice is only a hint, so a waiter looks for itself this often.
_LOOK_AGAIN_S = 15
OUTAGE_PAUSE_S = 1


class ClientLeft(ReachError):
    """It hung up in mid-wait."""


class Watcher:
    def __init__(self) -> None:
        self._waiters: dict[str, dict[asyncio.Event, Collection[str]]] = {}
        #: The gateway is stopping, so waiters should answer with what they have.
        self.closed = False

    def start(self, ledger: Ledger, loop: asyncio.AbstractEventLoop) -> None:
        run_for_ever("watcher", lambda: self._listen(ledger, loop))

    def close(self) -> None:
        self.closed = True
        self._wake_everyone()

    @contextmanager
    def watching(self, task_id: str, statuses: Collection[str] = STATUSES) -> Iterator[asyncio.Event]:
        """The event is set when the task changes and has one of these statuses."""
        changed = asyncio.Event()
        self._waiters.setdefault(task_id, {})[changed] = statuses
        try:
            yield changed
        finally:
            del self._waiters[task_id][changed]
            if not self._waiters[task_id]:
                del self._waiters[task_id]

    def _wake(self, task_id: str, status: str) -> None:
        for changed, statuses in self._waiters.get(task_id, {}).items():
            if status in statuses:
                changed.set()

    def _wake_everyone(self) -> None:
        for waiters in self._waiters.values():
            for changed in waiters:
                changed.set()

    def _listen(self, ledger: Ledger, loop: asyncio.AbstractEventLoop) -> float:
        with suppress(RuntimeError):  # the loop has closed
            # Until it has subscribed, waiters may miss a notice.
            for task_id, status in ledger.server.notices(lambda: loop.call_soon_threadsafe(self._wake_everyone)):
                if task_id in self._waiters:
                    loop.call_soon_threadsafe(self._wake, task_id, status)
        return OUTAGE_PAUSE_S


watcher = Watcher()


async def next_change(changed: asyncio.Event, seconds: float = _LOOK_AGAIN_S) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await changed.wait()
    changed.clear()


async def settled_document(
    task_id: str, seconds: float, request: Request, *, submit: Callable[[], Awaitable[str]] | None = None
) -> Object:
    """The document once the task is final or needs a person, or as it stands after `seconds`.

    `submit` stores the task while it is already being watched, which saves the first look. It gives this id, or
    that of an earlier task that it repeats.
    """
    began, document = time.monotonic(), None
    with watcher.watching(task_id, SETTLED) as changed:
        if submit and (earlier := await submit()) != task_id:
            return await settled_document(earlier, seconds, request)
        if not submit:
            document = await blocking(reading.get_task, task_id)
        pause = _LOOK_AGAIN_S
        while not (document and document["status"] in SETTLED):
            if (left := began + seconds - time.monotonic()) <= 0 or watcher.closed:
                break
            await next_change(changed, min(left, pause))
            try:
                if time.monotonic() > began + 1:
                    await _check_still_wanted(request)
                document, pause = await blocking(reading.get_task, task_id), _LOOK_AGAIN_S
            except StoreUnavailable:
                pause = OUTAGE_PAUSE_S
    try:
        return document or await blocking(reading.get_task, task_id)
    except StoreUnavailable:
        cause = f"task {task_id} is stored and will run, but Redis stopped answering before it could be read"
        raise StoreUnavailable(message=cause) from None


async def _check_still_wanted(request: Request) -> None:
    """A long wait ends when its client has left, or its token has been revoked."""
    if await request.is_disconnected():
        raise ClientLeft("cancelled", "the client has left")
    await authenticate(request.headers)


async def event_batches(task_id: str, after: int = 0) -> AsyncIterator[list[Object]]:
    """A task's events as they happen, a page at a time, until it ends or the gateway stops. A batch may be empty."""
    with watcher.watching(task_id) as changed:
        while True:
            try:
                events, more, ended = await blocking(reading.event_page, task_id, after)
            except StoreUnavailable:
                if watcher.closed:
                    return
                await next_change(changed, OUTAGE_PAUSE_S)
                continue
            after += len(events)
            yield events
            if ended or watcher.closed:
                return
            if not more:
                await next_change(changed)
