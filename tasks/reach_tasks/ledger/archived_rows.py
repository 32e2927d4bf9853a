"""A finished task as rows of the archive: its copy, and beside that what people search and query by."""

from reach_routing.common.payload import dumps
from reach_routing.model.steps import Status
from reach_tasks.archive.rows import ArchivedTask, label
from reach_tasks.ledger.copies import Copy
from reach_tasks.ledger.filters import labels_of
from reach_tasks.ledger.records import TaskView
from reach_tasks.ledger.summaries import listed
from reach_tasks.settings import Settings, settings


def rows_of(task: TaskView, copy: Copy) -> ArchivedTask:
    head, state = task.head, task.state
    document, labels = task.ledger.reads.document_of(task), list(labels_of(task))
    row = listed(task.id, head, state, document["error"])
    agent_id = row["agent_id"]
    # The document leaves out the items of a fan-out, so only the labels have their versions.
    versions = [version for name, version in labels if name == f"agent_version.{agent_id}"]
    versions += [step["agent_version"] for step in document["steps"].values() if step["agent_id"] == agent_id]
    texts = {
        "task_id": task.id,
        "status": state.status.value,
        "name": head.name,
        "owner": head.owner,
        "tenant": head.tenant,
        "session_id": head.session_id,
        "trace_id": head.trace_id,
        "caller_id": state.caller,
        "agent_id": agent_id,
        "agent_version": versions[-1] if versions else None,
        "error_code": document["error"] and document["error"]["code"],
        "rating": copy.state.get("rating"),
        "summary": dumps(row),
    }
    numbers = {
        "input_tokens": state.usage.input_tokens,
        "output_tokens": state.usage.output_tokens,
        "cost_micros": state.usage.cost_micros,
        "created_at": state.created_at,
        "ended_at": state.ended_at,
        "expires_at": (state.ended_at or 0) + _kept_ms(copy),
    }
    return ArchivedTask(
        {name: text and _storable(text) for name, text in texts.items()} | numbers,
        {
            "task_id": task.id,
            "params": task.text("params:") or "{}",
            "metadata": dumps(task.metadata),
            "result": dumps(document["result"]),
            "record": copy.model_dump_json(exclude_defaults=True),
        },
        {label(*each) for each in labels},
    )


def _storable(text: str) -> str:
    """PostgreSQL's text has no NUL. JSON escapes it, so payloads keep theirs."""
    return text.replace("\0", "\ufffd").encode(errors="backslashreplace").decode()


def _kept_ms(copy: Copy) -> int:
    """A `REACH_KEEP_…` setting that was given, here or in the task's producer, replaces the default of 30 days."""
    options = settings()
    kind = "succeeded" if copy.state["status"] == Status.SUCCEEDED else "finished"
    setting, producers_ms = f"keep_{kind}_s", int(copy.state[f"keep_{kind}_ms"])
    if not options.keep_archived_s and producers_ms != Settings.model_fields[setting].default * 1000:
        return producers_ms
    return int(options.archived_s(setting) * 1000)
