"""Keeping the archive in step with Redis: copying finished tasks, erasing deleted ones, and evicting copied ones.

A task leaves its list in Redis only after the archive has committed, so every step here is safe to repeat.
"""

from typing import TYPE_CHECKING, NamedTuple

from pydantic_core import from_json

from reach_routing.model.steps import FINAL
from reach_tasks import event_loop
from reach_tasks.archive.rows import ArchivedTask
from reach_tasks.ledger import keys
from reach_tasks.ledger.archived_rows import rows_of
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.copies import Copies, Copy, edition_of
from reach_tasks.ledger.history import Attached
from reach_tasks.telemetry.logs import frames, log

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger

_STALLED_MS = 10_000
_PAGE, _PAGE_BYTES = 250, 16 * 1024 * 1024
#: For a task whose time in the archive is up, and which is running, or is a call whose caller is still kept.
_LOOK_AGAIN_MS = 3_600_000


class Backlog(NamedTuple):
    tasks: int
    #: Some have waited for a while, and none has been copied in that time.
    is_stalled: bool


class Outbox:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger, self._copies = redis, ledger, Copies(redis)
        self._unreadable: set[str] = set()

    def backlog(self) -> Backlog:
        count, first = self._redis.exchange(("ZCARD", keys.OUTBOX), ("ZRANGE", keys.OUTBOX, 0, 0, "WITHSCORES"))
        copied_at = int(self._redis.ask("HGET", keys.ARCHIVE, "copied_at") or 0)
        moved_at = max(int(first[1]), copied_at) if first else None
        return Backlog(count, moved_at is not None and self._ledger.server.now_ms() > moved_at + _STALLED_MS)

    def backfill(self) -> bool:
        """Turns archiving on, and queues some of the tasks that had finished before. True while there are more."""
        return "more" in self._redis.run("backfill", {})

    def detach(self) -> None:
        """Redis forgets the archive, and its finished tasks expire by themselves again."""
        while "more" in self._redis.run("detach", {}):
            pass

    def evict(self, bytes_wanted: int) -> bool:
        """Removes archived tasks whose time is up, and more for the room. True while there may be more to do."""
        return "more" in self._redis.run("evict", {"bytes": bytes_wanted})

    def copy(self) -> bool:
        """A page of tasks. True if more are waiting."""
        waiting = [each.decode() for each in self._redis.ask("ZRANGE", keys.OUTBOX, 0, _PAGE + len(self._unreadable))]
        self._unreadable &= set(waiting)
        if not (task_ids := [each for each in waiting if each not in self._unreadable]):
            return False
        identity = self._identity()
        done, editions, page = self._read(task_ids)
        with self._ledger.history.archive.writing(identity) as writer:
            # With the lock held, whoever changes or deletes one of these from now on writes after us.
            current = self._unchanged(editions)
            writer.put([page[each] for each in current])
        done += ([each, *editions[each], page[each].task["expires_at"]] for each in current)
        self._redis.run("note_copied", {"tasks": done})
        return len(task_ids) >= _PAGE or len(done) < len(task_ids)

    def _read(
        self, task_ids: list[str]
    ) -> tuple[list[list[object]], dict[str, tuple[int, int]], dict[str, ArchivedTask]]:
        """Those that are gone or unfinished; and of the others, their editions and their rows."""
        needless: list[list[object]] = []
        editions, page, size = {}, {}, 0
        for task_id, copy in self._copies.read(task_ids):
            if copy is None or copy.state["status"] not in FINAL:
                needless.append([task_id])
            elif rows := self._rows(task_id, copy):
                editions[task_id], page[task_id] = copy.edition, rows
                if (size := size + copy.size + len(rows.contents["result"])) > _PAGE_BYTES:
                    break
        return needless, editions, page

    def _rows(self, task_id: str, copy: Copy) -> ArchivedTask | None:
        try:
            return rows_of(self._ledger.history.view(task_id, copy), copy)
        except Exception as error:  # one task's trouble must not hold up the others
            if self._unchanged({task_id: copy.edition}):
                self._unreadable.add(task_id)
                log.error("a task cannot be archived, and stays in Redis", task_id=task_id, **frames(error))
            return None

    def _unchanged(self, editions: dict[str, tuple[int, int]]) -> list[str]:
        texts = self._redis.exchange(*(("HGET", keys.TASK + each, "state") for each in editions))
        states = {task_id: from_json(text) for task_id, text in zip(editions, texts, strict=True) if text}
        return [
            task_id
            for task_id, state in states.items()
            if state["status"] in FINAL and edition_of(state) == editions[task_id]
        ]

    def _identity(self) -> str:
        """Redis learns which archive has its tasks before the first of them goes there."""
        history = self._ledger.history
        if identity := (history.attached() or Attached()).identity:
            return identity
        own = history.archive.database.identity()
        _, first = self._redis.exchange(("HSETNX", keys.ARCHIVE, "identity", own), ("HGET", keys.ARCHIVE, "identity"))
        return str(first.decode())

    def check(self) -> None:
        """Raises unless the archive, if there is one, can be written to."""
        if attached := self._ledger.history.attached():
            event_loop.in_thread(self._erase, attached, {})

    def erase_deleted(self) -> None:
        """The copies of the tasks that have been deleted from Redis."""
        while words := self._redis.ask("ZRANGE", keys.ERASING, 0, _PAGE - 1, "WITHSCORES"):
            created = {task_id.decode(): int(at) for task_id, at in zip(words[::2], words[1::2], strict=True)}
            event_loop.in_thread(self._erase, self._ledger.history.attached() or Attached(), created)
            self._redis.run("note_erased", {"tasks": list(created.items())})

    def _erase(self, attached: Attached, created: dict[str, int]) -> None:
        archive = self._ledger.history.archive
        with archive.writing(attached.identity) as writer:
            writer.erase(created)
        if created:
            archive.database.truncate_log()

    def purge(self) -> bool:
        """Erases a page of the tasks whose time in the archive is up. True if there may be more."""
        now, archive = self._ledger.server.now_ms(), self._ledger.history.archive
        with archive.writing(self._identity()) as writer:
            if not (expired := writer.expired(now, _PAGE)):
                return False
            names = [[each.task_id, each.caller_id or ""] for each in expired]
            in_redis = self._redis.run("find_kept", {"tasks": names, "again_ms": _LOOK_AGAIN_MS})["until"]
            kept = {each.task_id: now + _LOOK_AGAIN_MS for each in expired if each.has_caller} | in_redis
            going = {each.task_id: each.created_at for each in expired if each.task_id not in kept}
            writer.postpone(kept)
            writer.erase(going)
            writer.expire_calls_of(going, now)
        return True
