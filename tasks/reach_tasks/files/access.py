"""How a `File` reaches its bytes: as a producer, as an attempt, or (in `reach`) through a gateway."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import DIRECT
from reach_tasks.files import contents
from reach_tasks.files.contents import Record
from reach_tasks.files.holds import Hold, Holder


class Access(Protocol):
    def save(self, chunks: Iterable[bytes], name: str, media_type: str | None) -> Object:
        """Gives the reference."""

    def open(self, file_id: str) -> BinaryIO: ...


@dataclass(frozen=True)
class OwnerAccess:
    """For a producer or a gateway, which uses the file store directly and may open any file."""

    owner: str = DIRECT.owner

    def save(self, chunks: Iterable[bytes], name: str, media_type: str | None) -> Object:
        return contents.save(chunks, name, media_type, self.owner).reference

    def open(self, file_id: str) -> BinaryIO:
        if not (record := contents.find(file_id)):
            raise contents.not_found(file_id)
        return contents.opened(record)


@dataclass(frozen=True)
class StepAccess:
    """The attempts at a step share what they were given or uploaded, as they share checkpoints and nested calls."""

    task_id: str
    step_id: str
    trace_id: str

    def save(self, chunks: Iterable[bytes], name: str, media_type: str | None) -> Object:
        record = contents.save(chunks, name, media_type, owner=None)
        self.give(record.id)
        return record.reference

    def open(self, file_id: str) -> BinaryIO:
        return contents.opened(self.record(file_id))

    def record(self, file_id: str) -> Record:
        if (record := contents.find(file_id)) and self.has(file_id):
            return record
        raise contents.not_found(file_id)

    def give(self, file_id: str) -> None:
        Holder.step(self.task_id, self.step_id).take(file_id, Hold(task_id=self.task_id, trace_id=self.trace_id))

    def has(self, file_id: str) -> bool:
        return Holder.step(self.task_id, self.step_id).hold_on(file_id) is not None


_current: ContextVar[Access] = ContextVar("file access")
_running: list[Access] = []


@contextmanager
def during_attempt(access: Access) -> Iterator[None]:
    token = _current.set(access)
    _running.append(access)
    try:
        yield
    finally:
        _running.remove(access)
        _current.reset(token)


def of_this_context() -> Access | None:
    return _current.get(None)


def current() -> Access:
    """A thread that a tool starts has no context, so it acts for the only attempt that is running."""
    match of_this_context(), _running[:]:
        case None, []:
            return OwnerAccess()
        case (None, [access]) | (access, _) if access:
            return access
    advice = "start it with `asyncio.to_thread`, or `contextvars.copy_context().run`"
    raise ReachError("invalid_agent", f"this thread uses a file, and belongs to no attempt; {advice}")
