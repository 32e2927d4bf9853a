"""Holds: a task's or a step's right to use a file, which also keeps the file for as long as the task exists.

They are in the store, beside the file, so they outlive Redis as an archived task does.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel

from reach_tasks.files.store import open_store


class Hold(BaseModel, frozen=True, defer_build=True):
    task_id: str
    trace_id: str
    #: The task's owner may read the file, and name it in other tasks.
    for_owner: bool = False
    #: The task was about to be stored, and perhaps never was.
    is_pending: bool = False


class Holder(NamedTuple):
    """A task, under its owner; or one step of a task."""

    group: str
    member: str

    @classmethod
    def task(cls, owner: str, task_id: str) -> "Holder":
        return cls(_digest(owner), _digest(task_id))

    @classmethod
    def step(cls, task_id: str, step_id: str) -> "Holder":
        return cls("steps", _digest(task_id, step_id))

    def key(self, file_id: str) -> str:
        return f"holds/{file_id}/{self.group}/{self.member}"

    def hold_on(self, file_id: str) -> Hold | None:
        return read(self.key(file_id))

    def take(self, file_id: str, hold: Hold) -> None:
        """Adds a hold, or merges it with the existing one, keeping the stronger rights."""
        if old := self.hold_on(file_id):
            stronger = {"for_owner": hold.for_owner or old.for_owner, "is_pending": hold.is_pending and old.is_pending}
            hold = old.model_copy(update=stronger)
        else:
            open_store().write(_trace_key(hold.trace_id, file_id), b"")
        if hold != old:
            open_store().write(self.key(file_id), hold.model_dump_json().encode())


def read(key: str) -> Hold | None:
    text = open_store().read(key)
    return Hold.model_validate_json(text) if text else None


def on(file_id: str, owner: str | None = None) -> Iterator[tuple[str, float]]:
    """The keys of a file's holds, or of those that one owner's tasks have, and when each was written."""
    return open_store().under(f"holds/{file_id}" + ("" if owner is None else f"/{_digest(owner)}"))


def release(file_id: str, key: str, hold: Hold) -> None:
    open_store().delete(_trace_key(hold.trace_id, file_id))
    open_store().delete(key)


def files_of_trace(trace_id: str) -> list[str]:
    """A task shares its trace with its nested calls. This is only a shortcut to their files, and may miss some."""
    return [key.rpartition("/")[2] for key, _ in open_store().under(f"traces/{_digest(trace_id)}")]


def _trace_key(trace_id: str, file_id: str) -> str:
    return f"traces/{_digest(trace_id)}/{file_id}"


def _digest(*names: str) -> str:
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:32]
