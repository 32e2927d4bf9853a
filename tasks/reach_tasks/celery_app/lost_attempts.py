"""A worker that is lost sends no event, so Flower would show its attempts as STARTED for good. The ledger ends them."""

import ast
import asyncio
import time
from contextlib import suppress
from typing import Any

from celery import states

from reach_routing.common.errors import StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.model.outcomes import Kind
from reach_tasks.ledger import Ledger

_UNFINISHED = (states.RECEIVED, states.STARTED)
_LOST = {"type": "task-failed", "exception": "AttemptFailed('worker_lost')"}


class LostAttempts:
    """In Flower's state a task is one Celery message, and so one attempt."""

    def __init__(self, ledger: Ledger, state: Any) -> None:
        self.ledger, self._state = ledger, state
        self._unfinished: set[str] = set()
        #: For each of Reach's tasks with such an attempt: how many events were read, and each step's.
        self._events: dict[str, tuple[int, dict[str, list[Object]]]] = {}

    async def report(self) -> None:
        """Runs on Flower's event loop, which owns the state. A worker has until the next round to report for itself."""
        unfinished = {uuid: task for uuid, task in self._state.tasks.data.items() if task.state in _UNFINISHED}
        overdue = [task for uuid, task in unfinished.items() if uuid in self._unfinished]
        self._unfinished = set(unfinished)
        with suppress(StoreUnavailable):
            for task, ending in await asyncio.to_thread(self._endings, overdue):
                if task.state in _UNFINISHED:
                    # With a time of receipt, Celery would take the event as a sign of the worker's life.
                    about = {"uuid": task.uuid, "hostname": task.worker.hostname, "local_received": None}
                    self._state.event(ending | about | {"timestamp": time.time(), "clock": task.clock + 1})

    def _endings(self, attempts: list[Any]) -> list[tuple[Any, Object]]:
        steps = [_step_of(attempt) for attempt in attempts]
        self._read_events({task_id for task_id, _ in steps})
        endings = [(attempt, self._ending(attempt, *step)) for attempt, step in zip(attempts, steps, strict=True)]
        return [(attempt, ending) for attempt, ending in endings if ending]

    def _read_events(self, task_ids: set[str]) -> None:
        known = {task_id: self._events.get(task_id, (0, {})) for task_id in task_ids}
        read = self.ledger.reads.events_of_many({task_id: count for task_id, (count, _) in known.items()})
        for task_id, events in read.items():
            count, by_step = known[task_id]
            for event in events:
                if "attempt" in event:
                    by_step.setdefault(event["step"], []).append(event)
            known[task_id] = count + len(events), by_step
        self._events = known

    def _ending(self, attempt: Any, task_id: str, step_id: str) -> Object | None:
        events = self._events[task_id][1].get(step_id, [])
        starts = [event for event in events if event.get("worker", "").rpartition("#")[0] == attempt.worker.hostname]
        if attempt.started and starts:
            start = min(starts, key=lambda event: abs(event["at"] / 1000 - attempt.started))
            for event in events[events.index(start) :]:
                if event["attempt"] == start["attempt"] and "outcome" in event:
                    return _as_celery_event(event)
        # The ledger has no outcome for a message that was never claimed, or an attempt that was cancelled.
        if not attempt.worker.alive and not self.ledger.attempts.is_leased(task_id, step_id):
            return _LOST
        return None


def _step_of(attempt: Any) -> tuple[str, str]:
    """Empty for a task sent by name, and for an attempt that was received before Flower started."""
    with suppress(ValueError, SyntaxError, TypeError):
        task_id, step_id = ast.literal_eval(attempt.args)
        return str(task_id), str(step_id)
    return "", ""


def _as_celery_event(ended: Object) -> Object:
    if ended["outcome"] in (Kind.SUCCESS, Kind.HANDOVER):  # the worker was lost just after it recorded this
        return {"type": "task-succeeded", "result": repr(ended["outcome"]), "runtime": ended["agent_ms"] / 1000}
    return {"type": "task-failed", "exception": f"AttemptFailed({ended['error']['code']!r})"}
