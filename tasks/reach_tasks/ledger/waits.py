"""What wakes a suspended step from outside: a signal, or the answer to its question."""

import hashlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from reach_routing.common.payload import Object
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.records import Progress, State, not_found

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger

SignalRefusal = Literal["finished", "conflict", "full"]


@dataclass(frozen=True)
class Question:
    id: str
    #: Where it was asked, which may be in a call below the task that shows it.
    task_id: str
    step_id: str
    text: str
    schema: Object | None

    def shown(self) -> Object:
        return {"question_id": self.id, "question": self.text, "schema": self.schema}


class Waits:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger = redis, ledger

    def signal(
        self, task_id: str, name: str, data: str, by: str, key: str | None
    ) -> tuple[Progress, SignalRefusal | None]:
        args = {"task": task_id, "name": name, "by": by}
        if key is not None:
            args |= {"key": keys.owned("", key), "digest": hashlib.sha256(f"{name}\n{data}".encode()).hexdigest()[:32]}
        reply = self._redis.run("signal", args, [data])
        return self._progress(task_id, reply), reply.get("refused")

    def questions(self, task_id: str, question_id: str | None = None) -> tuple[State, list[Question]]:
        """The oldest first. Of very many, it gives some."""
        reply = self._redis.run("read_questions", {"task": task_id, "question_id": question_id})
        if "gone" in reply:
            raise not_found(task_id)
        found = []
        for each in sorted(reply.get("questions", ()), key=lambda each: (each["since"], each["question_id"])):
            asked = json.loads(each["text"])
            found.append(Question(each["question_id"], each["task"], each["step"], asked["question"], asked["schema"]))
        return State.model_validate(reply["state"]), found

    def answer(self, question: Question, answer: str, by: str) -> Progress:
        """Recorded only if the question is still open."""
        args = {"task": question.task_id, "step": question.step_id, "question_id": question.id, "by": by}
        return self._progress(question.task_id, self._redis.run("answer", args, [answer]))

    def by_agent(self) -> dict[str, int]:
        """How many steps each agent has suspended."""
        found = self._redis.ask("HGETALL", keys.SUSPENDED)
        return {name.decode(): int(count) for name, count in zip(found[::2], found[1::2], strict=True)}

    def _progress(self, task_id: str, reply: Object) -> Progress:
        progress = Progress.opened(self._ledger, task_id, reply)
        progress.recorded, progress.woken = "recorded" in reply, reply.get("woken", ())
        return progress
