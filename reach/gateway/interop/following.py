"""What both protocols do with a task: start it, wait for it, and say in words how it is going."""

import asyncio
import hashlib
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi import Request

from reach.gateway.guard import authenticate
from reach.gateway.waiting import settled_document
from reach_routing.access import Caller
from reach_routing.errors import ReachError
from reach_routing.payload import Object, dumps
from reach_tasks import keys, store
from reach_tasks.nesting import Attempt

LOOK_AGAIN_S = 15
_DAY_S = 86_400
_WORDS = {
    "started": "{step_id}: started on {agent_id}",
    "succeeded": "{step_id}: succeeded",
    "failed": "{step_id}: failed",
    "skipped": "{step_id}: skipped",
    "retrying": "{step_id}: will be tried again",
    "handed_over": "{step_id}: waits for a person",
}


def progress_of(event: Object) -> str | None:
    """None for an event that only an operator would care about."""
    if event["type"] == "progress":
        return event["data"] if isinstance(event["data"], str) else dumps(event["data"])
    return _WORDS[event["type"]].format_map(event) if event["type"] in _WORDS else None


def calling_attempt(caller: Caller, traceparent: str | None) -> Attempt | None:
    """The attempt that this request is a nested call of."""
    return Attempt.find(caller.name, traceparent[36:52]) if caller.role == "agent" and traceparent else None


async def settled(task_id: str, request: Request, submit: Callable[[], Awaitable[str]] | None = None) -> Object:
    """The document once the task has ended or needs a person, or as it stands when the gateway stops."""

    async def still_wanted() -> None:
        if await request.is_disconnected():
            raise ReachError("cancelled", "the client has left")
        await authenticate(request.headers)

    return await settled_document(task_id, math.inf, submit=submit, still_wanted=still_wanted)


async def pause(changed: asyncio.Event, seconds: float = LOOK_AGAIN_S) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(changed.wait(), seconds)


class Memo:
    """A fact about one request, for whichever gateway gets a later one. It is kept for a day."""

    def __init__(self, *about: object) -> None:
        self._key = keys.REPEATS + hashlib.sha256(ascii(about).encode()).hexdigest()

    def read(self) -> str | None:
        [fact] = store.exchange(("GET", self._key))
        return fact.decode() if fact else None

    def write(self, fact: str) -> None:
        store.exchange(("SET", self._key, fact, "EX", _DAY_S))

    def erase(self) -> None:
        store.exchange(("DEL", self._key))
