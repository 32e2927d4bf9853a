"""Waiting for tasks to change. However many clients wait, they share one connection to Redis."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager

from fastapi import Request

from reach.gateway.blocking import blocking
from reach.gateway.guard import authenticate
from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.model.steps import FINAL, STATUSES, Status
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.notices import LOOK_AGAIN_S, OUTAGE_PAUSE_S, Watch
from reach_tasks.lifecycle import reading

SETTLED = (*FINAL, Status.NEED_HANDOVER, Status.NEED_INPUT)
#: A nested handover leaves the status as it is, so a client that loops on the status would otherwise spin.
_NESTED_HANDOVER_WAIT_S = 1


class ClientLeft(ReachError):
    """The client disconnected while it was waiting."""


class Watcher:
    def __init__(self) -> None:
        #: The gateway is stopping, so waiters should answer with what they have.
        self.closed = False

    def close(self) -> None:
        self.closed = True
        open_ledger().notices.wake_everyone()

    def watching(self, task_id: str, notices: Collection[str] = STATUSES) -> AbstractAsyncContextManager[Watch]:
        """A watch that wakes when the task changes to one of these statuses."""
        return open_ledger().notices.watching(task_id, notices)


watcher = Watcher()


async def settled_document(
    task_id: str, seconds: float, request: Request, *, submit: Callable[[], Awaitable[str]] | None = None
) -> Object:
    """The document once the task is final or needs a person, or as it stands after `seconds`.

    `submit` stores the task while it is already being watched, which saves the first look. It gives this id, or
    that of an earlier task that it repeats.
    """
    if not seconds:
        return await _as_it_stands(await submit()) if submit else await blocking(reading.get_task, task_id)
    began, document = time.monotonic(), None
    async with watcher.watching(task_id, SETTLED) as watch:
        if submit and (earlier := await submit()) != task_id:
            return await settled_document(earlier, seconds, request)
        if not submit:
            document = await blocking(reading.get_task, task_id)
        pause = LOOK_AGAIN_S
        while not (document and document["status"] in SETTLED):
            if document and "nested_handovers" in document:
                seconds = min(seconds, _NESTED_HANDOVER_WAIT_S)
            if (left := began + seconds - time.monotonic()) <= 0 or watcher.closed:
                break
            await watch.next_change(min(left, pause))
            try:
                if time.monotonic() > began + 1:
                    await _check_still_wanted(request)
                document, pause = await blocking(reading.get_task, task_id), LOOK_AGAIN_S
            except StoreUnavailable:
                pause = OUTAGE_PAUSE_S
    return document or await _as_it_stands(task_id)


async def _as_it_stands(task_id: str) -> Object:
    try:
        return await blocking(reading.get_task, task_id)
    except StoreUnavailable:
        raise reading.stored_but_unread(task_id) from None


async def _check_still_wanted(request: Request) -> None:
    """A long wait ends when its client has left, or its token has been revoked."""
    if await request.is_disconnected():
        raise ClientLeft("cancelled", "the client has left")
    await authenticate(request.headers)


async def event_batches(task_id: str, after: int = 0) -> AsyncIterator[list[Object]]:
    """A task's events as they happen, a page at a time, until it ends or the gateway stops. A batch may be empty."""
    async with watcher.watching(task_id) as watch:
        while True:
            try:
                events, more, ended = await blocking(reading.event_page, task_id, after)
            except StoreUnavailable:
                if watcher.closed:
                    return
                await watch.next_change(OUTAGE_PAUSE_S)
                continue
            after += len(events)
            yield events
            if ended or watcher.closed:
                return
            if not more:
                await watch.next_change()
