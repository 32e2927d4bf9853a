"""Commands about tasks."""

from itertools import islice
from typing import Annotated, Any

import typer

from reach.cli.options import AsJson, ByAgent, Limit, Since, flag, json_object, json_value, span_ms
from reach.cli.uploads import with_uploads
from reach.terminal import clock, emit, say, show_table
from reach_routing.common.durations import duration

app = typer.Typer()
PANEL = "Tasks"
Json = Annotated[str, typer.Option(metavar="JSON", help="A JSON object; - reads it from standard input.")]


@app.command(rich_help_panel=PANEL)
def submit(
    capability: Annotated[str | None, typer.Argument(help="Such as weather.query.")] = None,
    params: Json = "{}",
    file: Annotated[list[str] | None, typer.Option(metavar="PARAM=PATH", help="Upload a file as this param.")] = None,
    workflow: Annotated[str | None, typer.Option(help="Run this workflow instead of one capability.")] = None,
    steps: Annotated[str | None, typer.Option(metavar="JSON", help="Run this list of steps.")] = None,
    request: Annotated[str | None, typer.Option(metavar="TEXT", help="Say what you need in a plain sentence.")] = None,
    session_id: Annotated[str | None, typer.Option("--session-id", "--session", help="Join this conversation.")] = None,
    session_mode: Annotated[str, typer.Option(help="queue, parallel, interrupt or reject.")] = "queue",
    metadata: Json = "{}",
    idempotency_key: Annotated[str | None, typer.Option(help="The same key gives the same task.")] = None,
    priority: Annotated[str, typer.Option(help="high, normal or low.")] = "normal",
    deadline_ms: Annotated[int | None, typer.Option(help="Fail the task after this long.")] = None,
    callback_url: Annotated[str | None, typer.Option(help="Gets the final document, signed.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Whom the task is for.")] = None,
    budget_usd: Annotated[float | None, typer.Option(help="The most that it may cost, with its nested calls.")] = None,
    wait: Annotated[bool, flag("--wait", "Show progress until the task ends, through any handover.")] = False,
    as_json: AsJson = False,
) -> None:
    """Ask for a capability or a workflow, or say what you need."""
    from reach.cli import views
    from reach_routing.model.steps import Status
    from reach_routing.workflows.submissions import Submission
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import reading
    from reach_tasks.lifecycle.submit import submit as accept

    if [capability, workflow, steps, request].count(None) != 3:
        raise typer.BadParameter("give one of CAPABILITY, --workflow, --steps and --request")
    task_id = accept(
        open_ledger(),
        Submission.of(
            {
                "capability": capability,
                "workflow": workflow,
                "steps": steps and json_value(steps, "--steps"),
                "request": request,
                "params": with_uploads(json_object(params, "--params"), file or []),
                "session_id": session_id,
                "session_mode": session_mode,
                "metadata": json_object(metadata, "--metadata"),
                "idempotency_key": idempotency_key,
                "priority": priority,
                "deadline_ms": deadline_ms,
                "callback_url": callback_url,
                "tenant": tenant,
                "budget_usd": budget_usd,
            }
        ),
    )
    if not wait:
        emit(reading.get_task(open_ledger(), task_id), as_json, task_id)
        return
    document = reading.wait_for(open_ledger(), task_id) if as_json else views.follow(task_id)
    emit(document, as_json, views.show_task)
    raise typer.Exit(0 if document and document["status"] == Status.SUCCEEDED else 1)


@app.command(rich_help_panel=PANEL)
def status(
    task_id: str,
    step: Annotated[
        str | None, typer.Option("--step", metavar="STEP", help="Show this step or item, such as 'each[3]', in full.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a task's status, steps and result."""
    from reach.cli import views
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import reading, step_details

    if step is None:
        emit(reading.get_task(open_ledger(), task_id), as_json, views.show_task)
    else:
        emit(step_details.get_step(open_ledger(), task_id, step), as_json, views.show_step)


@app.command(rich_help_panel=PANEL)
def trace(task_id: str, as_json: AsJson = False) -> None:
    """Draw a task's attempts as a waterfall, and say why each agent was chosen. --json gives every event."""
    from reach.cli.waterfall import show_trace
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import reading

    emit(
        reading.events(open_ledger(), task_id),
        as_json,
        lambda events: show_trace(reading.get_task(open_ledger(), task_id), events),
    )


@app.command(rich_help_panel=PANEL)
def tasks(
    status: Annotated[str | None, typer.Option(help="Such as FAILED or RUNNING.")] = None,
    agent: ByAgent = None,
    since: Since = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first."""
    from reach.cli.questions import waiting_words
    from reach_tasks.ledger import open_ledger
    from reach_tasks.ledger.reads import Filter

    most = limit or (None if as_json else 50)

    def show(rows: list[dict[str, Any]]) -> None:
        cells = [
            [
                row["task_id"],
                row["status"],
                row["name"],
                row["agent_id"],
                clock(row["created_at"]),
                duration(row["ended_at"] and row["ended_at"] - row["created_at"])
                or ("waiting" in row and f"waits {waiting_words(row['waiting'])}")
                or None,
            ]
            for row in rows
        ]
        show_table(
            ["Task", "Status", "Asked for", "Agent", "Submitted", "Took"],
            cells,
            "No tasks match.",
            spare=["Submitted", "Agent"],
        )
        if len(rows) == most:
            say(f"These are the newest {most}; --limit shows more.", "dim")

    emit(list(islice(open_ledger().reads.search(Filter(status, agent, span_ms(since))), most)), as_json, show)


@app.command(rich_help_panel=PANEL)
def cancel(task_id: str, as_json: AsJson = False) -> None:
    """End a task, and drop any attempt that is running."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import managing, reading
    from reach_tasks.settings import local_author

    managing.cancel(open_ledger(), task_id, local_author())
    document = reading.get_task(open_ledger(), task_id)
    unknown = " An at-most-once call was under way, so a person must settle it: see `reach handover list`."
    emit(document, as_json, f"Cancelled {task_id}.{unknown if managing.left_in_doubt(open_ledger(), task_id) else ''}")


@app.command(rich_help_panel=PANEL)
def retry(
    task_id: Annotated[str | None, typer.Argument()] = None,
    failed: Annotated[bool, flag("--failed", "Every failed task that the filters match.")] = False,
    agent: ByAgent = None,
    since: Since = None,
    budget_usd: Annotated[float | None, typer.Option(help="The task's new budget, with what it has spent.")] = None,
    dry_run: Annotated[bool, flag("--dry-run", "Only say what would run again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run again only what failed, or was skipped by a failure."""
    from reach_routing.model.steps import Status
    from reach_tasks.ledger import open_ledger
    from reach_tasks.ledger.reads import Filter
    from reach_tasks.lifecycle import managing, reading
    from reach_tasks.settings import local_author

    if (task_id is None) != failed or (task_id and (agent or since)):
        raise typer.BadParameter("give a task id, or --failed with any of --agent and --since")
    author, verb = local_author(), "Would retry" if dry_run else "Retrying"
    if task_id:
        steps = managing.retry(open_ledger(), task_id, author, dry_run=dry_run, budget_usd=budget_usd)
        emit(
            reading.get_task(open_ledger(), task_id) | {"retried_steps": steps},
            as_json,
            f"{verb} {_some(steps)} of {task_id}.",
        )
        return

    def show(rows: list[dict[str, Any]]) -> None:
        for row in rows:
            say(f"{row['task_id']}  {_some(row['steps'])}")
        say(f"{verb} {len(rows)} task{'s' * (len(rows) != 1)}.")

    emit(
        managing.retry_failed(
            open_ledger(), Filter(Status.FAILED, agent, span_ms(since)), author, dry_run=dry_run, budget_usd=budget_usd
        ),
        as_json,
        show,
    )


def _some(steps: list[str]) -> str:
    return ", ".join(steps[:8]) + (f" and {len(steps) - 8} more" if len(steps) > 8 else "")


@app.command(rich_help_panel=PANEL)
def delete(task_id: str, as_json: AsJson = False) -> None:
    """Erase a finished task's params, results and events."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import managing

    managing.delete(open_ledger(), task_id)
    emit({"task_id": task_id, "deleted": True}, as_json, f"Deleted {task_id}.")
