"""A page of the tasks that have some labels. It reads a bounded part of an index, however large the archive is."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import BigInteger, Connection, Select, Table, literal, select, tuple_

from reach_tasks.archive.rows import Position
from reach_tasks.archive.tables import Id, labels, tasks

#: With several labels: how many tasks that have the rarest are checked for the others, for one page.
_MOST_CHECKED = 2000


def page(
    connection: Connection, wanted: Collection[int], newest: Position, oldest_at: int, limit: int
) -> tuple[list[tuple[Position, str]], Position | None]:
    """Summaries from just before `newest`, and where the search stopped if more may follow."""

    def positions(label: int | None) -> Select[Any, Any]:
        table: Table = tasks if label is None else labels
        at, task_id = table.c.ended_at, table.c.task_id
        before = tuple_(at, task_id) < tuple_(literal(newest[0], BigInteger), literal(newest[1], Id))
        query = select(at, task_id).where(before, at >= oldest_at).order_by(at.desc(), task_id.desc())
        return query if label is None else query.where(labels.c.label == label)

    def last_checked(label: int) -> Position | None:
        """The further back this is, the rarer the label. None if it has fewer tasks than are checked."""
        row = connection.execute(positions(label).offset(_MOST_CHECKED - 1).limit(1)).first()
        return (row[0], row[1]) if row else None

    ends = {label: last_checked(label) if len(wanted) > 1 else None for label in wanted}
    rarest = min(ends, key=lambda label: ends[label] or (-1, ""), default=None)
    first = positions(rarest).limit(_MOST_CHECKED if len(wanted) > 1 else limit).subquery()
    summary = select(tasks.c.summary).where(tasks.c.task_id == first.c.task_id).scalar_subquery()
    query = select(first.c.ended_at, first.c.task_id, summary)
    for label in ends.keys() - {rarest}:
        other = labels.alias()
        same_task = (other.c.ended_at == first.c.ended_at, other.c.task_id == first.c.task_id)
        # As a value, it is one look-up for each task. PostgreSQL may turn EXISTS into a scan of the label.
        query = query.where(select(1).where(other.c.label == label, *same_task).scalar_subquery().is_not(None))
    found = connection.execute(query.order_by(first.c.ended_at.desc(), first.c.task_id.desc()).limit(limit))
    rows = [((at, task_id), text) for at, task_id, text in found]
    return rows, rows[-1][0] if len(rows) == limit else None if rarest is None else ends[rarest]
