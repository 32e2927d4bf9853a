"""Reading tasks: a document, its events, and lists and counts of many."""

import json
from collections import Counter
from typing import TYPE_CHECKING

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.model import documents
from reach_routing.model.steps import FINAL, Status, Step
from reach_tasks import event_loop
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.packing import unpacked_size
from reach_tasks.ledger.records import Head, State, TaskView, not_found
from reach_tasks.ledger.scripts import ScriptCall
from reach_tasks.ledger.summaries import summary

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger


_BLOCK_S = 1.0
_PAGE_EVENTS, _PAGE_EVENT_BYTES = 500, 256 * 1024
#: For the shares of routes. More gives steadier shares, and holds Redis for longer.
_SAMPLED_TASKS, _SAMPLED_EVENTS = 500, 5000


class Reads:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger = redis, ledger

    def document(self, task_id: str) -> Object:
        return self._document(task_id, self._read({"task": task_id}))

    def document_of(self, task: TaskView) -> Object:
        """An archived task is not fetched again. One in Redis is, since it may have changed."""
        if not task.copy:
            return self.document(task.id)
        outline = json.loads(task.copy.fields["outline"])
        reply = {"state": task.copy.state, "results": {}, "unread": outline["steps"], "last": outline["last"]}
        return self._assembled(task, reply)

    def document_if_final(self, task_id: str) -> Object | None:
        return self._if_any(task_id, self._read({"task": task_id, "only_final": True}))

    def final_document(self, task_id: str, seconds: float) -> Object | None:
        """The document if the task ends within `seconds`, up to a second. One round trip, whoever else is waiting."""
        [found] = self.documents([task_id], only_final=True, seconds=max(seconds, 0.01))
        if isinstance(found, ReachError):
            raise found
        return found

    def documents(
        self, task_ids: list[str], *, only_final: bool = False, seconds: float = 0
    ) -> list[Object | ReachError | None]:
        """Waits up to `seconds` (at most 1) for the last to end. Gives as many of the first as one script can read."""
        calls = [ScriptCall({"task": each, "only_final": only_final}) for each in task_ids]
        done = keys.DONE + task_ids[-1]
        block = ("BRPOPLPUSH", done, done, min(max(seconds, 0.01), _BLOCK_S)) if seconds > 0 else ()
        try:
            replies = self._redis.run_many("read_document", calls, before=block, apart=bool(block))
        except StoreUnavailable as error:
            if error.code != "overloaded":
                raise
            event_loop.sleep(0.05)
            replies = self._redis.run_many("read_document", calls)
        found: list[Object | ReachError | None] = []
        for task_id, reply in zip(task_ids, replies, strict=True):
            if "later" in reply:
                break
            if "failed" in reply:  # read by itself, it raises the cause
                reply = self._read({"task": task_id, "only_final": only_final})
            try:
                found.append(self._if_any(task_id, reply))
            except StoreUnavailable:
                raise
            except ReachError as error:
                found.append(error)
        return found

    def _read(self, args: Object) -> Object:
        while "later" in (reply := self._redis.run("read_document", args)):
            pass
        return reply

    def _if_any(self, task_id: str, reply: Object) -> Object | None:
        return self._document(task_id, reply) if "gone" in reply or "head" in reply else None

    def _document(self, task_id: str, reply: Object) -> Object:
        if "gone" in reply:
            return self.document_of(self._ledger.history.archived(task_id))
        head, state = Head.model_validate_json(reply["head"]), State.model_validate(reply["state"])
        return self._assembled(TaskView(self._ledger, task_id, head, state), reply)

    def _assembled(self, task: TaskView, reply: Object) -> Object:
        task_id, head, state = task.id, task.head, task.state
        steps, results = [Step.model_validate(step) for step in reply.get("steps", ())], reply["results"]
        if (unread := reply.get("unread", [])) or "blobs" in reply["state"]:
            if len(rest := task.steps(unread)) < len(unread):
                raise not_found(task_id)
            steps += rest
            texts = task.stored_fields([f"result:{each}" for each in unread])
            results |= {step_id: text for step_id, text in zip(unread, texts, strict=True) if text}
            task.payloads.take(reply)
            results = dict(zip(results, task.payloads.unpack_all(list(results.values())), strict=True))
        stopped = state.stopped.error if state.stopped and state.is_final else None
        outcome = documents.outcome(steps, results, reply.get("last", []), stopped, state.status)
        if state.questions and not state.is_final:
            if not (questions := self._ledger.waits.questions(task_id)[1]) and state.status == Status.NEED_INPUT:
                return self.document(task_id)  # it has just been answered
            outcome["questions"] = [each.shown() for each in questions]
        if listed := reply.get("nested_handovers"):
            outcome["nested_handovers"] = [json.loads(text) for text in sorted(listed[1::2])]
        if with_meta := [step.id for step in steps if step.has_meta]:
            task.preload([f"meta:{step_id}" for step_id in with_meta])
            for step_id in with_meta:
                outcome["steps"][step_id]["meta"] = task.meta(step_id)
        return summary(task_id, head, state) | outcome | {"usage": state.usage.shown()}

    def events(self, task: TaskView, after: int) -> tuple[list[Object], bool]:
        """A page of them, bounded in count and bytes, and whether there may be more."""
        if not task.copy:
            key = keys.EVENTS + task.id
            texts, exists = self._redis.exchange(("LRANGE", key, after, after + _PAGE_EVENTS - 1), ("EXISTS", key))
            if not exists:
                task.read_from_archive()
        if task.copy:
            texts = task.copy.events[after : after + _PAGE_EVENTS]
        events: list[Object] = []
        size = 0
        for text in texts:
            event = json.loads(text)
            size += len(text) + unpacked_size(event.get("data", ""))
            if events and size > _PAGE_EVENT_BYTES:
                break
            events.append(event)
        reports = [event for event in events if "data" in event]
        unpacked = task.payloads.unpack_all([event["data"] for event in reports])
        for event, data in zip(reports, unpacked, strict=True):
            event["data"] = data
        return events, len(events) < len(texts) or len(texts) == _PAGE_EVENTS

    def count_events(self, task_id: str) -> int:
        return int(self._redis.ask("LLEN", keys.EVENTS + task_id))

    def events_of_many(self, after: dict[str, int]) -> dict[str, list[Object]]:
        """As they are stored, with any `data` still packed."""
        found: dict[str, list[Object]] = {task_id: [] for task_id in after}
        while after:
            pages = self._redis.exchange(
                *(("LRANGE", keys.EVENTS + task_id, at, at + _PAGE_EVENTS - 1) for task_id, at in after.items())
            )
            read = dict(zip(after, pages, strict=True))
            for task_id, texts in read.items():
                found[task_id] += map(json.loads, texts)
            after = {task_id: at + _PAGE_EVENTS for task_id, at in after.items() if len(read[task_id]) == _PAGE_EVENTS}
        return found

    def totals(self, hours: range) -> Counter[str]:
        """The tasks that ended in these hours since 1970, counted by kind."""
        totals: Counter[str] = Counter()
        for found in self._redis.exchange(*(("HGETALL", f"{keys.TOTALS}{hour}") for hour in hours)):
            totals.update({kind.decode(): int(count) for kind, count in zip(found[::2], found[1::2], strict=True)})
        return totals

    def route_shares(self, since: int) -> dict[int, dict[str, int]]:
        """For each route, by its place in the fleet: the latest tasks' steps at each agent."""
        args = {
            "indexes": ["OPEN", *FINAL],
            "since": since,
            "most_tasks": _SAMPLED_TASKS,
            "most_events": _SAMPLED_EVENTS,
        }
        return {int(place): counts for place, counts in self._redis.run("count_route_shares", args)["routes"].items()}
