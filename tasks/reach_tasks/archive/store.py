"""Reading and writing archived tasks. `identity` is that of the archive which the caller expects, if it knows."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from operator import itemgetter

from sqlalchemy import Connection, Table, bindparam, delete, exists, select, update

from reach_tasks.archive import search
from reach_tasks.archive.database import Database
from reach_tasks.archive.rows import ArchivedTask, Expired, Position
from reach_tasks.archive.tables import contents, labels, tasks

_task_row, _contents_row = itemgetter(*tasks.c.keys()), itemgetter(*contents.c.keys())


class Archive:
    def __init__(self, url: str) -> None:
        self.database = Database(url)

    def record(self, identity: str | None, task_id: str) -> tuple[str, int] | None:
        """All that Redis held of a task, and when it expires from the archive."""
        query = select(contents.c.record, tasks.c.expires_at).join_from(
            tasks, contents, tasks.c.task_id == contents.c.task_id
        )
        with self.database.reading(identity) as connection:
            row = connection.execute(query.where(tasks.c.task_id == task_id)).first()
        return (row[0], row[1]) if row else None

    def has(self, identity: str | None, task_id: str) -> bool:
        with self.database.reading(identity) as connection:
            return bool(connection.scalar(select(exists().where(tasks.c.task_id == task_id))))

    def ids_starting(self, identity: str | None, prefix: str, most: int) -> list[str]:
        query = select(tasks.c.task_id).where(tasks.c.task_id >= prefix, tasks.c.task_id < prefix + "\U0010ffff")
        with self.database.reading(identity) as connection:
            return list(connection.scalars(query.order_by(tasks.c.task_id).limit(most)))

    def page(
        self, identity: str | None, wanted: Collection[int], newest: Position, oldest_at: int, limit: int
    ) -> tuple[list[tuple[Position, str]], Position | None]:
        with self.database.reading(identity) as connection:
            return search.page(connection, wanted, newest, oldest_at, limit)

    @contextmanager
    def writing(self, identity: str | None) -> Iterator["Writer"]:
        with self.database.writing(identity) as connection:
            yield Writer(connection)


class Writer:
    """One transaction, during which no other process writes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def put(self, page: Sequence[ArchivedTask]) -> None:
        """Stores the tasks, replacing any earlier copies."""
        if not page:
            return
        earlier = self._find([each.task["task_id"] for each in page])
        self._remove([(task_id, ended_at) for task_id, _, ended_at in earlier])
        self._insert(tasks, [_task_row(each.task) for each in page])
        self._insert(contents, [_contents_row(each.contents) for each in page])
        rows = [(label, each.task["ended_at"], each.task["task_id"]) for each in page for label in each.labels]
        self._insert(labels, rows)

    def erase(self, created: dict[str, int]) -> None:
        """Deletes tasks, given as id: creation time. The time spares a later task that has reused the id."""
        found = self._find(created) if created else []
        self._remove([(task_id, ended_at) for task_id, created_at, ended_at in found if created[task_id] == created_at])

    def expired(self, now: int, most: int) -> list[Expired]:
        callers = tasks.alias()
        has_caller = exists().where(callers.c.task_id == tasks.c.caller_id)
        query = select(tasks.c.task_id, tasks.c.created_at, tasks.c.caller_id, has_caller)
        rows = self._connection.execute(query.where(tasks.c.expires_at <= now).order_by(tasks.c.expires_at).limit(most))
        return [Expired(*row) for row in rows]

    def postpone(self, until: dict[str, int]) -> None:
        if until:
            change = update(tasks).where(tasks.c.task_id == bindparam("id")).values(expires_at=bindparam("until"))
            self._connection.execute(change, [{"id": task_id, "until": at} for task_id, at in until.items()])

    def expire_calls_of(self, task_ids: Collection[str], now: int) -> None:
        self._connection.execute(update(tasks).where(tasks.c.caller_id.in_(task_ids)).values(expires_at=now))

    def _insert(self, table: Table, rows: Sequence[tuple[object, ...]]) -> None:
        """In each database's own bulk form. An INSERT for each row takes three times the CPU on PostgreSQL."""
        columns, connection = f"{table.name} ({', '.join(table.c.keys())})", self._connection
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(f"INSERT INTO {columns} VALUES ({', '.join('?' * len(table.c))})", rows)
            return
        with closing(connection.connection.cursor()) as cursor, cursor.copy(f"COPY {columns} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def _find(self, task_ids: Collection[str]) -> list[tuple[str, int, int]]:
        query = select(tasks.c.task_id, tasks.c.created_at, tasks.c.ended_at).where(tasks.c.task_id.in_(task_ids))
        return [(row[0], row[1], row[2]) for row in self._connection.execute(query)]

    def _remove(self, found: list[tuple[str, int]]) -> None:
        if found:
            own = delete(labels).where(labels.c.ended_at == bindparam("at"), labels.c.task_id == bindparam("id"))
            self._connection.execute(own, [{"id": task_id, "at": ended_at} for task_id, ended_at in found])
            for table in (contents, tasks):
                self._connection.execute(delete(table).where(table.c.task_id.in_([task_id for task_id, _ in found])))
