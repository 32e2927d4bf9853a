"""What Reach learns from: observations of attempts, and the plans that a model has made."""

import json

from reach_routing.common.payload import Object
from reach_routing.model.observations import Observation
from reach_routing.model.steps import Status
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.records import TaskView

_PAGE = 2000
_ANSWER_KEPT_S, _PLANS_KEPT_S, _MOST_PLANS = 86_400, 7 * 86_400, 100


class Learning:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def lesson(self, subject: str) -> bytes:
        """As JSON."""
        return self._redis.ask("HGET", keys.LESSONS, subject) or b"{}"

    def observations(self) -> tuple[int, list[Observation]]:
        """How many have been learnt from, and the oldest of the rest."""
        seen, texts = self._redis.exchange(("HGET", keys.LESSONS, "seen"), ("LRANGE", keys.OBSERVATIONS, 0, _PAGE - 1))
        return int(seen or 0), [Observation(*json.loads(text)) for text in texts]

    def learn(self, seen: int, count: int, lessons: dict[str, str]) -> None:
        """Stores the lessons and drops `count` observations, unless another process got there first."""
        self._redis.run("learn", {"seen": seen, "count": count, "lessons": lessons})

    def note_plan(self, task: TaskView, question: str) -> None:
        planned = keys.PLANNED + keys.owned(task.head.scope, "")
        self._redis.exchange(
            ("SET", keys.ANSWERED + question, task.id, "EX", _ANSWER_KEPT_S),
            ("LPUSH", planned, task.id),
            ("LTRIM", planned, 0, _MOST_PLANS - 1),
            ("EXPIRE", planned, _PLANS_KEPT_S),
        )

    def answer_to(self, question: str) -> bytes | None:
        task_id = self._redis.ask("GET", keys.ANSWERED + question)
        return self._redis.ask("HGET", keys.TASK + task_id.decode(), f"answer:{question}") if task_id else None

    def good_plans(self, task: TaskView) -> list[Object]:
        """Of the latest plans for its caller and tenant, those that succeeded and were not rated bad."""
        task_ids = self._redis.ask("LRANGE", keys.PLANNED + keys.owned(task.head.scope, ""), 0, -1)
        found = self._redis.exchange(*(("HMGET", keys.TASK + each.decode(), "state", "precedent") for each in task_ids))
        states = [(json.loads(state), text) for state, text in found if text]
        return [
            json.loads(text)
            for state, text in states
            if state["status"] == Status.SUCCEEDED and state.get("rating") != "bad"
        ]
