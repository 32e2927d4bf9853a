"""Lists of tasks, newest first, from Redis and the archive together."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic_core import from_json

from reach_routing.common.errors import ignoring
from reach_routing.common.payload import Object
from reach_routing.model.steps import FINAL, Status
from reach_tasks.archive.rows import Position as Position
from reach_tasks.archive.rows import label
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.filters import Filter, labels_named
from reach_tasks.ledger.history import Attached
from reach_tasks.ledger.records import Head, State, TaskView
from reach_tasks.ledger.summaries import listed

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger

_FAR_OFF = 10**15
#: A search by prefix reads at most 100,000 ids of each index, in pages that keep Redis responsive.
_PAGE_IDS, _ID_PAGES = 2000, 50
#: What one source found, and where it stopped if it may have more.
_Part = tuple[dict[Position, Object], Position | None]


class Search:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger = redis, ledger

    def all(self, wanted: Filter, page_size: int = 200) -> Iterator[Object]:
        rows, position = self.page(wanted, page_size)
        yield from rows
        while position:
            rows, position = self.page(wanted, page_size, position)
            yield from rows

    def page(self, wanted: Filter, limit: int, after: Position | None = None) -> tuple[list[Object], Position | None]:
        """Also gives where to go on from. A page may be short."""
        now = self._ledger.server.now_ms() if wanted.since or wanted.until else 0
        oldest_at = wanted.since.when(now) if wanted.since else 0
        newest = min(after or (_FAR_OFF, ""), (wanted.until.when(now) if wanted.until else _FAR_OFF, ""))
        finals = [each for each in FINAL if wanted.status in (None, each) and wanted.is_finished is not False]
        attached = self._ledger.history.attached() if finals else None
        # A task moves from each of these to the next, so in this order none is missed.
        indexes = [keys.INDEX + "OPEN"] if wanted.status not in FINAL and not wanted.is_finished else []
        indexes += [keys.OUTBOX] if attached and attached.is_backfilled else [keys.INDEX + each for each in finals]
        parts = [self._in_redis(index, wanted, newest, oldest_at, limit) for index in indexes]
        if attached:
            parts.append(self._in_archive(attached, wanted, newest, oldest_at, limit))
        found = {position: row for rows, _ in reversed(parts) for position, row in rows.items()}
        positions = sorted(found, reverse=True)
        # Past the first place where a source stopped, the list could have gaps.
        horizon = max([*(stop for _, stop in parts if stop), *positions[limit - 1 : limit]], default=None)
        rows: dict[str, Object] = {}
        for position in positions:
            if horizon is None or position >= horizon:
                rows.setdefault(position[1], found[position])
        return list(rows.values()), horizon

    def ids_starting(self, prefix: str) -> tuple[list[str], bool]:
        """Some ids with this prefix, and whether every task was searched. A whole id gives only itself."""
        if self._redis.ask("EXISTS", keys.TASK + prefix):
            return [prefix], True
        found, searched_all, start = set[bytes](), True, prefix.encode()
        for index in ("OPEN", *FINAL):  # in this order, so that a task that ends meanwhile is seen
            newest = "+inf"
            for _ in range(_ID_PAGES):
                words = ("-inf", "BYSCORE", "REV", "LIMIT", 0, _PAGE_IDS, "WITHSCORES")
                page = self._redis.ask("ZRANGE", keys.INDEX + index, newest, *words)
                found.update(each for each in page[::2] if each.startswith(start))
                if len(page) < 2 * _PAGE_IDS:
                    break
                newest = page[-1]
            else:
                searched_all = False
        ids, history = {each.decode() for each in found}, self._ledger.history
        if attached := history.attached():
            ids.update(history.ask(attached, lambda archive, identity: archive.ids_starting(identity, prefix, 10)))
        return ([prefix], True) if prefix in ids else (sorted(ids), searched_all)

    def _in_redis(self, index: str, wanted: Filter, newest: Position, oldest_at: int, limit: int) -> _Part:
        args = {"index": index, "before": newest[0], "after_id": newest[1], "oldest_at": oldest_at, "limit": limit}
        reply = self._redis.run("search", args | {"labels": wanted.labels()})
        rows = {}
        for row in reply.get("rows", ()):
            head, state = Head.model_validate_json(row["head"]), State.model_validate(row["state"])
            with ignoring("task_not_found"):
                if "unsure" not in row or _has(TaskView(self._ledger, row["id"], head, state), row["unsure"]):
                    rows[row["at"], row["id"]] = listed(row["id"], head, state, self._error(row, state))
        return rows, tuple(reply["stopped_at"]) if "stopped_at" in reply else None

    def _error(self, row: Object, state: State) -> Object | None:
        if state.stopped and state.is_final:
            return state.stopped.error.model_dump()
        if state.status != Status.FAILED:
            return None
        error: Object | None = row.get("error") or self._ledger.reads.document(row["id"])["error"]
        return error

    def _in_archive(self, attached: Attached, wanted: Filter, newest: Position, oldest_at: int, limit: int) -> _Part:
        labels = {label(*each) for each in wanted.labels()}
        start = newest[0], newest[1].partition("\0")[0]
        rows, stop = self._ledger.history.ask(
            attached, lambda archive, identity: archive.page(identity, labels, start, oldest_at, limit)
        )
        # Leave out tasks that have been retried or deleted since they were copied.
        stale = self._redis.run("find_stale", {"tasks": [each for each, _ in rows]}).get("ids", ()) if rows else ()
        return {position: from_json(text) for position, text in rows if position[1] not in stale}, stop


def _has(task: TaskView, labels: list[list[str]]) -> bool:
    return all((name, value) in labels_named(task, name.partition(".")[0]) for name, value in labels)
