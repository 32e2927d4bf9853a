"""The tables as they are today. `migrations/` makes them, and docs/guides/history.md describes them."""

from sqlalchemy import BigInteger, Column, Index, MetaData, Table, Text

#: The latest migration.
REVISION = "2"
#: Ids sort by their bytes, as they do in Redis.
Id = Text().with_variant(Text(collation="C"), "postgresql")

schema = MetaData()
identity = Table("archive_identity", schema, Column("id", Text, primary_key=True))
tasks = Table(
    "tasks",
    schema,
    Column("task_id", Id, primary_key=True),
    Column("status", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("session_id", Text),
    Column("trace_id", Text, nullable=False),
    Column("caller_id", Id),
    Column("agent_id", Text),
    Column("agent_version", Text),
    Column("error_code", Text),
    Column("rating", Text),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost_micros", BigInteger, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("ended_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Column("summary", Text, nullable=False),
    Index("tasks_by_end", "ended_at", "task_id"),
    Index("tasks_by_expiry", "expires_at"),
    Index("tasks_by_caller", "caller_id"),
)
contents = Table(
    "task_contents",
    schema,
    Column("task_id", Id, primary_key=True),
    Column("params", Text, nullable=False),
    Column("metadata", Text, nullable=False),
    Column("result", Text, nullable=False),
    Column("record", Text, nullable=False),
)
labels = Table(
    "task_labels",
    schema,
    Column("label", BigInteger, primary_key=True, autoincrement=False),
    Column("ended_at", BigInteger, primary_key=True, autoincrement=False),
    Column("task_id", Id, primary_key=True),
    Index("task_labels_by_task", "ended_at", "task_id"),
    sqlite_with_rowid=False,
)
