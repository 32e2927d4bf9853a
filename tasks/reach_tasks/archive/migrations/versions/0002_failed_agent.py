"""A failed workflow's `agent_id` becomes the agent that failed, as in its summary. It was the last one routed to."""

import json

from alembic import op
from sqlalchemy import text

revision = "2"
down_revision = "1"

_DIFFERING = """SELECT task_id, summary FROM tasks WHERE error_code IS NOT NULL
    AND replace(summary, '"agent_id":"' || agent_id || '"', '') = summary"""


def upgrade() -> None:
    run = op.get_bind().execute
    for task_id, summary in run(text(_DIFFERING)).all():
        agent_id = json.loads(summary)["agent_id"]
        record = run(text("SELECT record FROM task_contents WHERE task_id = :id"), {"id": task_id}).scalar_one()
        fields = json.loads(record)["fields"]
        versions = (name[8:] for name in fields if name.startswith("version:") and agent_id in fields[name].split())
        run(
            text("UPDATE tasks SET agent_id = :agent, agent_version = :version WHERE task_id = :id"),
            {"id": task_id, "agent": agent_id, "version": next(versions, "").replace("\0", "\ufffd") or None},
        )
