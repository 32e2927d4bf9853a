"""Waiting on an A2A task: for the reply to a plain send, or as a stream."""

import math
from collections.abc import AsyncGenerator

from a2a import types
from a2a.server.events import Event
from fastapi import Request

from reach.gateway.blocking import blocking
from reach.gateway.guard import authenticate
from reach.gateway.interop.a2a import shapes, tasks
from reach.gateway.interop.a2a.chunks import ChunkUpdates
from reach.gateway.interop.a2a.tasks import Seen
from reach.gateway.interop.progress import progress_of
from reach.gateway.waiting import settled_document, watcher
from reach_routing.common.errors import StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.model.steps import STATUSES
from reach_tasks.ledger.constants import STREAMED
from reach_tasks.ledger.notices import OUTAGE_PAUSE_S
from reach_tasks.lifecycle import reading


async def settled(seen: Seen, request: Request) -> Seen:
    """The task once it has ended or needs input, or as it stands when the gateway stops."""
    while not (seen.is_settled or watcher.closed):
        await settled_document(seen.latest.id, math.inf, request)
        seen = await blocking(tasks.look, seen.id, request.scope["caller"])
    return seen


async def stream(seen: Seen, request: Request, *, from_the_start: bool, until_asked: bool) -> AsyncGenerator[Event]:
    """The task, then each change, until it ends or, with `until_asked`, needs input."""
    ids: Object = {"task_id": seen.id, "context_id": seen.context_id}
    told = 0 if from_the_start else await blocking(lambda ledger: ledger.reads.count_events(seen.latest.id))
    shown = shapes.status(seen)
    yield shapes.task(seen)

    def is_over() -> bool:
        return watcher.closed or (seen.is_settled if until_asked else seen.has_ended)

    more, chunks = False, ChunkUpdates()
    while more or not is_over():
        before = seen.latest.id
        async with watcher.watching(watched := seen.changes_next, (*STATUSES, STREAMED)) as watch:
            try:
                seen = await blocking(tasks.look, seen.id, await authenticate(request.headers))
                told = told if seen.latest.id == before else 0
                events, more, _ = await blocking(reading.event_page, seen.latest.id, told)
                async for update in chunks.since_last(seen):
                    yield update
            except StoreUnavailable:
                more = more and not watcher.closed
                await watch.next_change(OUTAGE_PAUSE_S)
                continue
            told += len(events)
            for event in events:
                if (words := progress_of(event)) and not (seen.needs_input and shown.state == shapes.state(seen)):
                    shown = shapes.progress(seen, event, words)
                    yield types.TaskStatusUpdateEvent(status=shown, **ids)
            if more:
                continue
            for artifact in shapes.artifacts(seen):
                yield types.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
            status = shapes.status(seen, not_before=events[-1]["at"] if events else shown.timestamp.ToMilliseconds())
            if status.state != shown.state or (seen.needs_input and status.message.parts != shown.message.parts):
                shown = status
                yield types.TaskStatusUpdateEvent(status=shown, metadata=shapes.facts(seen), **ids)
            if not is_over() and watched == seen.changes_next:
                await watch.next_change()
