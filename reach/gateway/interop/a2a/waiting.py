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
from reach.gateway.interop.a2a.tasks import Snapshot
from reach.gateway.interop.progress import progress_of
from reach.gateway.waiting import settled_document, watcher
from reach_routing.common.errors import StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.model.steps import STATUSES
from reach_tasks.ledger.constants import STREAMED
from reach_tasks.ledger.notices import OUTAGE_PAUSE_S
from reach_tasks.lifecycle import reading


async def settled(snapshot: Snapshot, request: Request) -> Snapshot:
    """The task once it has ended or needs input, or as it stands when the gateway stops."""
    while not (snapshot.is_settled or watcher.closed):
        await settled_document(snapshot.latest.id, math.inf, request)
        snapshot = await blocking(tasks.load, snapshot.id, request.scope["caller"])
    return snapshot


async def stream(
    snapshot: Snapshot, request: Request, *, from_the_start: bool, until_asked: bool
) -> AsyncGenerator[Event]:
    """The task, then each change, until it ends or, with `until_asked`, needs input."""
    ids: Object = {"task_id": snapshot.id, "context_id": snapshot.context_id}
    events_sent = 0 if from_the_start else await blocking(lambda ledger: ledger.reads.count_events(snapshot.latest.id))
    shown = shapes.status(snapshot)
    yield shapes.task(snapshot)

    def is_over() -> bool:
        return watcher.closed or (snapshot.is_settled if until_asked else snapshot.has_ended)

    more, chunks = False, ChunkUpdates()
    while more or not is_over():
        before = snapshot.latest.id
        async with watcher.watching(watched := snapshot.changes_next, (*STATUSES, STREAMED)) as watch:
            try:
                snapshot = await blocking(tasks.load, snapshot.id, await authenticate(request.headers))
                events_sent = events_sent if snapshot.latest.id == before else 0
                events, more, _ = await blocking(reading.event_page, snapshot.latest.id, events_sent)
                async for update in chunks.since_last(snapshot):
                    yield update
            except StoreUnavailable:
                more = more and not watcher.closed
                await watch.next_change(OUTAGE_PAUSE_S)
                continue
            events_sent += len(events)
            for event in events:
                if (words := progress_of(event)) and not (
                    snapshot.needs_input and shown.state == shapes.state(snapshot)
                ):
                    shown = shapes.progress(snapshot, event, words)
                    yield types.TaskStatusUpdateEvent(status=shown, **ids)
            if more:
                continue
            for artifact in shapes.artifacts(snapshot):
                yield types.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
            status = shapes.status(
                snapshot, not_before=events[-1]["at"] if events else shown.timestamp.ToMilliseconds()
            )
            if status.state != shown.state or (snapshot.needs_input and status.message.parts != shown.message.parts):
                shown = status
                yield types.TaskStatusUpdateEvent(status=shown, metadata=shapes.facts(snapshot), **ids)
            if not is_over() and watched == snapshot.changes_next:
                await watch.next_change()
