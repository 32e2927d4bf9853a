"""The first tables."""

import uuid

from alembic import op
from sqlalchemy import BigInteger, Column, LargeBinary, Text, text

revision = "1"
down_revision = None


def _padding() -> list[Column[bytes]]:
    """Users' text comes after this, so that a delete leaves none of it.

    As SQLite rebalances a table, it moves the start of each row, and leaves copies that `secure_delete` misses. What
    does not fit in a page goes to overflow pages, which never move, and are zeroed when they are freed.
    """
    if op.get_bind().dialect.name != "sqlite":
        return []
    size = op.get_bind().exec_driver_sql("PRAGMA page_size").scalar()
    return [Column("padding", LargeBinary, server_default=text(f"(zeroblob({size}))"))]


def upgrade() -> None:
    task_id = Text().with_variant(Text(collation="C"), "postgresql")
    identity = op.create_table("archive_identity", Column("id", Text, primary_key=True))
    op.bulk_insert(identity, [{"id": uuid.uuid4().hex}])
    numbers = ("input_tokens", "output_tokens", "cost_micros", "created_at", "ended_at", "expires_at")
    op.create_table(
        "tasks",
        Column("task_id", task_id, primary_key=True),
        Column("status", Text, nullable=False),
        Column("caller_id", task_id),
        *(Column(name, BigInteger, nullable=False) for name in numbers),
        *_padding(),
        *(Column(name, Text, nullable=False) for name in ("name", "owner", "tenant", "trace_id")),
        *(Column(name, Text) for name in ("session_id", "agent_id", "agent_version", "error_code", "rating")),
        Column("summary", Text, nullable=False),
    )
    op.create_index("tasks_by_end", "tasks", ["ended_at", "task_id"])
    op.create_index("tasks_by_expiry", "tasks", ["expires_at"])
    op.create_index("tasks_by_caller", "tasks", ["caller_id"])
    op.create_table(
        "task_contents",
        Column("task_id", task_id, primary_key=True),
        *_padding(),
        *(Column(name, Text, nullable=False) for name in ("params", "metadata", "result", "record")),
    )
    op.create_table(
        "task_labels",
        Column("label", BigInteger, primary_key=True, autoincrement=False),
        Column("ended_at", BigInteger, primary_key=True, autoincrement=False),
        Column("task_id", task_id, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_index("task_labels_by_task", "task_labels", ["ended_at", "task_id"])
