"""Routes for a task's stream: with a token, or from a browser with a ticket."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel
from starlette.responses import StreamingResponse

from reach.gateway import errors
from reach.gateway.answering import answer, public_url
from reach.gateway.blocking import blocking, blocking_anonymous
from reach.gateway.guard import TICKETS, Anyone, bearer
from reach.gateway.waiting import watcher
from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_tasks.fleet import tickets, tokens
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.notices import OUTAGE_PAUSE_S
from reach_tasks.ledger.streams import START, Event, position
from reach_tasks.lifecycle import reading
from reach_tasks.lifecycle.streams import follow
from reach_tasks.single_flight import SingleFlight
from reach_tasks.sse import MEDIA_TYPE

router = APIRouter(tags=["tasks"])
LastEventId = Annotated[str, Header(description="The id of the last event that was read.")]
_EVENTS: dict[int | str, dict[str, Any]] = {200: {"content": {MEDIA_TYPE: {}}}}
_ANY_ORIGIN = {"Access-Control-Allow-Origin": "*"}
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_SLICE_BYTES = 64 * 1024
_token_checks = SingleFlight()


class TicketReply(BaseModel):
    url: str
    expires_in_s: int


@router.get("/v1/tasks/{task_id}/stream", response_class=Response, responses=_EVENTS)
async def stream(
    task_id: str,
    caller: Anyone,
    request: Request,
    last_event_id: LastEventId = "",
    reach_relay: Annotated[bool, Header(include_in_schema=False)] = False,
) -> Response:
    """The task's chunks and resets after `Last-Event-ID`, and then `end`, as server-sent events."""
    position(after := last_event_id or START)
    await blocking(reading.open_task, task_id, caller)
    token = bearer(request.headers)
    is_allowed = partial(_is_valid, None if tokens.is_admin_token(token) else tokens.digest(token))
    pages = follow(open_ledger(), task_id, after, is_relay=reach_relay and caller.role == "agent")
    return _respond(pages, is_allowed, {})


@router.post("/v1/tasks/{task_id}/ticket", response_model=TicketReply)
async def ticket(task_id: str, caller: Anyone, request: Request) -> Response:
    """A URL from which a browser of any origin reads this task's stream, with no token."""
    await blocking(reading.open_task, task_id, caller)
    url = public_url(request) + TICKETS + await blocking(tickets.create, task_id, bearer(request.headers))
    return answer({"url": url, "expires_in_s": tickets.LASTS_S}, headers={"Cache-Control": "no-store"})


@router.get(TICKETS + "{secret}", response_class=Response, responses=_EVENTS)
async def stream_by_ticket(secret: str, last_event_id: LastEventId = "") -> Response:
    """The stream that a ticket opens. Its `end` has just the task's status, result and error code."""
    try:
        position(after := last_event_id or START)
        found = await blocking_anonymous(tickets.find, secret)
        await blocking_anonymous(lambda ledger: reading.open_task(ledger, found.task_id, found.maker(ledger)))
    except StoreUnavailable:  # a browser tries again after a stream that ends, and never after an error
        return Response("retry: 1000\n\n", headers=_ANY_ORIGIN, media_type=MEDIA_TYPE)
    except ReachError as error:
        refusal = errors.reply(error)
        refusal.headers.update(_ANY_ORIGIN)
        return refusal

    async def is_allowed() -> bool:
        return time.monotonic() < found.ends and await _is_valid(found.token)

    pages = follow(open_ledger(), found.task_id, after, shown=_outcome)
    return _respond(pages, is_allowed, _ANY_ORIGIN)


@router.options(TICKETS + "{secret}", include_in_schema=False)
async def preflight(secret: str) -> Response:
    return Response(status_code=204, headers=_ANY_ORIGIN | {"Access-Control-Allow-Headers": "Last-Event-ID"})


def _outcome(document: Object) -> Object:
    error = document["error"] and {"code": document["error"]["code"]}
    return {"status": document["status"], "result": document["result"], "error": error}


async def _is_valid(digest: str | None) -> bool:
    """Whether a token is still valid, waiting out any outage. None means `REACH_ADMIN_TOKEN`, which always is."""
    while digest:
        try:
            return bool(await _token_checks.run(digest, partial(open_ledger().tokens.holder_of, digest)))
        except StoreUnavailable:
            if watcher.closed:
                return False
            await asyncio.sleep(OUTAGE_PAUSE_S)
    return True


def _respond(
    pages: AsyncGenerator[list[Event]], is_allowed: Callable[[], Awaitable[bool]], headers: dict[str, str]
) -> Response:
    """The next page is read only once this one has been sent, so a slow reader holds no more than that."""

    async def body() -> AsyncIterator[bytes]:
        with suppress(ReachError):  # the task was deleted, as the reader finds out when it resumes
            async with aclosing(pages):
                async for page in pages:
                    if not await is_allowed():
                        return
                    for piece in _pieces(page):
                        yield piece
                    if watcher.closed:
                        return

    return StreamingResponse(body(), headers=_UNBUFFERED | headers, media_type=MEDIA_TYPE)


def _pieces(page: list[Event]) -> Iterator[bytes]:
    """A large event goes in slices, or its socket would hold a second copy. An empty page is a keep-alive."""
    parts = [] if page else [b":\n\n"]
    for event in page:
        parts.append(b"id: %s\ndata: " % event.id.encode())
        for start in range(0, len(event.json), _SLICE_BYTES):
            if start:
                yield b"".join(parts)
                parts = []
            parts.append(event.json[start : start + _SLICE_BYTES])
        parts.append(b"\n\n")
    yield b"".join(parts)
