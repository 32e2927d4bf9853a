"""How far each schedule has got. Saving the fleet adds and removes these records."""

from dataclasses import dataclass

from pydantic import BaseModel

from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection


class ScheduleState(BaseModel, frozen=True, defer_build=True):
    timing: str
    #: Every run up to this time has been fired or passed over.
    after: int
    last_task_id: str | None = None
    #: When the last run was decided on, until its task is known to be stored.
    firing_since: int | None = None
    #: Runs that an unfinished one has kept from firing: in all, and since the last that fired.
    skipped: int = 0
    held_up: int = 0


@dataclass(frozen=True)
class StoredSchedule:
    name: str
    text: str

    @property
    def state(self) -> ScheduleState:
        return ScheduleState.model_validate_json(self.text)


class Schedules:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def all(self) -> dict[str, StoredSchedule]:
        words = [word.decode() for word in self._redis.ask("HGETALL", keys.SCHEDULES)]
        return {name: StoredSchedule(name, text) for name, text in zip(words[::2], words[1::2], strict=True)}

    def update(self, stored: StoredSchedule, **changes: object) -> StoredSchedule | None:
        """None if someone else has changed it since it was read."""
        text = stored.state.model_copy(update=changes).model_dump_json(exclude_none=True)
        reply = self._redis.run("update_schedule", {"name": stored.name, "read": stored.text, "text": text})
        return StoredSchedule(stored.name, text) if "recorded" in reply else None
