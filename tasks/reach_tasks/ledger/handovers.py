"""The inbox of steps that wait for a person, and the decisions on them."""

import json
from typing import TYPE_CHECKING, Literal

from reach_routing.common.payload import Object
from reach_routing.model.orders import Order
from reach_routing.model.steps import Failure, History, Step
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.payloads import Parcel
from reach_tasks.ledger.records import Progress, TaskView

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger


Decision = Literal["resume", "complete", "reject", "expire"]
Position = tuple[int, str]


class Handovers:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger = redis, ledger

    def find(self, handover_id: str) -> tuple[TaskView, Step] | None:
        if ref := self._redis.ask("HGET", keys.HANDOVER_STEPS, handover_id.encode(errors="replace")):
            task_id, _, step_id = ref.decode().partition("|")
            progress, [step] = self._ledger.tasks.with_steps(task_id, [step_id])
            if step.handover and step.handover.id == handover_id:
                return progress.task, step
        return None

    def closing(self, handover_id: str) -> Object | None:
        """The event that closed it, in short, if that was lately."""
        text = self._redis.ask("GET", (keys.CLOSED_HANDOVER + handover_id).encode(errors="replace"))
        return json.loads(text) if text else None

    def count(self) -> int:
        return int(self._redis.ask("ZCARD", keys.HANDOVERS))

    def oldest(self, most: int, after: Position | None = None) -> list[Position]:
        """When each was opened, and its id."""
        since = after[0] if after else 0
        most_read = most + self._redis.ask("ZCOUNT", keys.HANDOVERS, since, since)
        found = self._redis.ask("ZRANGE", keys.HANDOVERS, since, "+inf", "BYSCORE", "LIMIT", 0, most_read, "WITHSCORES")
        positions = [(int(at), name.decode()) for name, at in zip(found[::2], found[1::2], strict=True)]
        return [position for position in positions if not after or position > after][:most]

    def decide(
        self,
        task: TaskView,
        step: Step,
        decision: Decision,
        by: str,
        *,
        order: Order | None = None,
        error: Failure | None = None,
        history: History | None = None,
        edited: list[str] | None = None,
    ) -> Progress:
        """Recorded only if it is the first decision, and in time."""
        assert step.handover
        args = {"task": task.id, "step": step.id, "handover": step.handover.id, "decision": decision, "by": by}
        parcel = Parcel()
        order = order and parcel.order(order)
        effect = {"order": order, "error": error, "history": history and history.text(), "edited": edited}
        return Progress.of(task, task.payloads.run("decide", args | effect, parcel))
