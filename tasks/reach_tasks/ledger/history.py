"""Opening a task by its id, in Redis or else in the archive. Either way it is a `TaskView`, and reads the same.

Code that deals only with unfinished tasks uses `ledger.tasks`, so it keeps working while the archive is down.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from reach_routing.common.errors import ArchiveUnavailable, ignoring
from reach_routing.model.steps import Step
from reach_tasks import event_loop
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.copies import Copies, Copy
from reach_tasks.ledger.records import Head, State, TaskView, not_found
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from reach_tasks.archive.store import Archive
    from reach_tasks.ledger import Ledger

T = TypeVar("T")
_MOST_TRIES = 3


class Attached(NamedTuple):
    """What Redis knows of the archive."""

    #: None until a task is about to be copied.
    identity: str | None = None
    #: Every task that had finished before there was an archive has been put in the outbox.
    is_backfilled: bool = False


class History:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger, self._copies = redis, ledger, Copies(redis)

    @cached_property
    def archive(self) -> "Archive":
        if not (url := settings().archive_url):
            raise ArchiveUnavailable(message="finished tasks are archived, and this process has no REACH_ARCHIVE_URL")
        from reach_tasks.archive.store import Archive

        return Archive(url.get_secret_value())

    def close(self) -> None:
        if "archive" in vars(self):
            self.archive.database.close()

    def attached(self) -> Attached | None:
        """None where there is no archive."""
        is_on, identity, is_backfilled = self._redis.ask("HMGET", keys.ARCHIVE, "on", "identity", "backfilled")
        if not is_on and not settings().archive_url:
            return None
        return Attached(identity and identity.decode(), bool(is_backfilled))

    def ask(self, attached: Attached, question: Callable[["Archive", str | None], T]) -> T:
        return event_loop.in_thread(lambda: question(self.archive, attached.identity))

    def open(self, task_id: str) -> TaskView:
        return self.with_steps(task_id, [])[0]

    def with_steps(self, task_id: str, step_ids: list[str] | None) -> tuple[TaskView, list[Step]]:
        """With None, all of them."""
        with ignoring("task_not_found"):
            progress, steps = self._ledger.tasks.with_steps(task_id, step_ids)
            if steps or step_ids is not None:  # else it may have left Redis between two reads
                return progress.task, steps
        if not (copy := self.copy(task_id)):
            progress, steps = self._ledger.tasks.with_steps(task_id, step_ids)  # it raises, unless it has come back
            return progress.task, steps
        task = self.view(task_id, copy)
        return task, task.steps(task.named("step:") if step_ids is None else step_ids)

    def archived(self, task_id: str) -> TaskView:
        """For a task that Redis has just said it lacks."""
        if not (copy := self.copy(task_id)):
            raise not_found(task_id)
        return self.view(task_id, copy)

    def view(self, task_id: str, copy: Copy) -> TaskView:
        head, state = Head.model_validate_json(copy.fields["head"]), State.model_validate(copy.state)
        task = TaskView(self._ledger, task_id, head, state)
        task.read_from(copy)
        return task

    def copy(self, task_id: str) -> Copy | None:
        found = self._record(task_id)
        return Copy.model_validate_json(found[0]) if found else None

    def _record(self, task_id: str) -> tuple[str, int] | None:
        if not (attached := self.attached()) or self._redis.ask("ZSCORE", keys.ERASING, task_id):
            return None
        return self.ask(attached, lambda archive, identity: archive.record(identity, task_id))

    def calls_of(self, task: TaskView) -> Sequence[str]:
        return task.copy.calls if task.copy else self._ledger.tasks.calls_of(task.id)

    def exists(self, task_id: str) -> bool:
        """In either store. A task is never between the two."""
        if self._redis.ask("EXISTS", keys.TASK + task_id):
            return True
        attached = self.attached()
        return attached is not None and self.ask(attached, lambda archive, identity: archive.has(identity, task_id))

    def bring_back(self, task_id: str, *, with_calls: bool = False) -> None:
        """Restores an archived task to Redis, and keeps it there for some seconds, so that a script can change it.

        `with_calls` also restores its top-level task, and every nested call of that.
        """
        if not self.attached():
            return
        found = self._restore(task_id, top=task_id)
        if found is None or not with_calls:
            return
        while found.caller and (above := self._restore(found.caller, top=found.caller)):
            task_id, found = found.caller, above
        left = self._ledger.tasks.calls_of(task_id)
        while left:
            if self._restore(call_id := left.pop(), top=task_id):
                left += self._ledger.tasks.calls_of(call_id)

    def _restore(self, task_id: str, top: str) -> State | None:
        for _ in range(_MOST_TRIES):
            reply = self._redis.run("restore", {"task": task_id, "top": top})
            if "state" not in reply and (found := self._record(task_id)):
                args = {"top": top, "absent_at": reply["now"], "expires_at": found[1]}
                reply = self._copies.restore(task_id, Copy.model_validate_json(found[0]), args)
            if "late" not in reply:
                return State.model_validate(reply["state"]) if "state" in reply else None
        raise ArchiveUnavailable(message=f"the archive is answering too slowly to give task {task_id} back")
