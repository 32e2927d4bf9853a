"""Stored sessions. A session's key is `Head.session_key`."""

from reach_routing.policy.sessions import Session
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.records import TaskView


class Sessions:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def read(self, key: str) -> Session:
        return Session.model_validate_json(self._redis.ask("GET", keys.SESSION + key) or "{}")

    def seen_by(self, task: TaskView) -> Session:
        """As it was when the task's turn began, with the task's own writes."""
        own = Session.model_validate_json(task.text("session") or "{}")
        if (snapshot := self.snapshot_of(task)) is None:
            return own
        seen = Session.model_validate_json(snapshot)
        seen.state, seen.tainted = seen.state | own.state, own.tainted
        return seen

    def snapshot_of(self, task: TaskView) -> str | None:
        """None if the session was empty, or the task's turn is over."""
        if task.snapshot is None and task.state.snapshot:
            text = self._redis.ask("HGET", f"{keys.SNAPSHOTS}{task.state.session}", task.state.snapshot)
            task.snapshot = text and text.decode()
        return task.snapshot

    def exists(self, key: str) -> bool:
        return bool(self._redis.ask("EXISTS", keys.SESSION + key))

    def delete(self, key: str) -> None:
        self._redis.ask("DEL", keys.SESSION + key)

    def summarize(self, key: str, turns: list[str], summary: str) -> None:
        """Puts the summary in the place of these turns, if they are still the oldest."""
        self._redis.run("summarize", {"session": key, "turns": turns, "summary": summary})

    def set_summarized(self, by_a_model: bool) -> None:
        """Whether old turns are kept for a summary, or only counted."""
        self._redis.ask(*(("SET", keys.HAS_LLM, 1) if by_a_model else ("DEL", keys.HAS_LLM)))
