"""A task's chunks as artifact updates. Each step that streams has an artifact, which a reset empties."""

import json
from collections.abc import AsyncIterator

from a2a import types

from reach.gateway.blocking import blocking
from reach.gateway.interop.a2a import shapes
from reach.gateway.interop.a2a.tasks import Snapshot
from reach_tasks.ledger.streams import START


class ChunkUpdates:
    def __init__(self) -> None:
        self._task_id, self._after = "", START
        self._begun: set[str] = set()

    async def since_last(self, snapshot: Snapshot) -> AsyncIterator[types.TaskArtifactUpdateEvent]:
        if snapshot.latest.id != self._task_id:
            self._task_id, self._after, self._begun = snapshot.latest.id, START, set()
        more = snapshot.latest.state.stream_bytes is not None
        while more:
            events, more, _ = await blocking(lambda ledger: ledger.streams.page(self._task_id, self._after))
            for event in events:
                self._after = event.id
                match json.loads(event.json):
                    case {"type": "chunk", "step_id": step_id, "data": data}:
                        yield _update(snapshot, step_id, shapes.part(data), append=step_id in self._begun)
                        self._begun.add(step_id)
                    case {"type": "reset", "step_id": step_id} if step_id in self._begun:
                        yield _update(snapshot, step_id, types.Part(text=""), append=False)
                        self._begun.remove(step_id)


def _update(snapshot: Snapshot, step_id: str, part: types.Part, *, append: bool) -> types.TaskArtifactUpdateEvent:
    artifact = types.Artifact(artifact_id=f"stream:{step_id}", name="stream", parts=[part])
    return types.TaskArtifactUpdateEvent(
        task_id=snapshot.id, context_id=snapshot.context_id, artifact=artifact, append=append
    )
