"""The requests that operators have taught the matcher. Each is kept under its task's id, and outlives the task."""

import json

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import dumps
from reach_routing.free_text.wording import Example
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.records import TaskView, not_found

MOST_EXAMPLES = 5000


class Examples:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._current: tuple[bytes | None, tuple[Example, ...]] = None, ()

    def fresh(self) -> tuple[Example, ...]:
        """Oldest first. It is the same object until they change."""
        version = self._redis.ask("GET", keys.EXAMPLES_VERSION)
        if version != (current := self._current)[0]:
            found = [Example(**json.loads(text)) for text in self._redis.ask("HVALS", keys.EXAMPLES)]
            self._current = current = version, tuple(sorted(found, key=lambda each: (each.taught_at, each.task_id)))
        return current[1]

    def add(self, task: TaskView, example: Example) -> None:
        """It replaces one from the same task."""
        args = {"task": task.id, "created_at": task.state.created_at, "example": dumps(example._asdict())}
        reply = self._redis.run("add_example", args | {"most": MOST_EXAMPLES})
        if "gone" in reply:
            raise not_found(task.id)
        if "full" in reply:
            advice = "make room with `reach examples --forget ID`"
            raise ReachError("too_large", f"the matcher keeps at most {MOST_EXAMPLES:,} taught requests; {advice}")

    def forget(self, task_id: str) -> bool:
        """Whether there was one."""
        return "forgotten" in self._redis.run("forget_example", {"task": task_id})
