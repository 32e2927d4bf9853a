"""Commands about tasks."""

from typing import Annotated

import typer

from reach.cli.options import AsJson, flag, json_object, json_value
from reach.cli.task_ids import TaskToChange, TaskToRead
from reach.cli.uploads import with_uploads
from reach.terminal import emit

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
    task_id: TaskToRead,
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
        emit(reading.with_input(open_ledger(), task_id), as_json, views.show_task)
    else:
        emit(step_details.get_step(open_ledger(), task_id, step), as_json, views.show_step)


@app.command(rich_help_panel=PANEL)
def trace(task_id: TaskToRead, as_json: AsJson = False) -> None:
    """Draw a task's attempts as a waterfall, and say why each agent was chosen. --json gives every event."""
    from reach.cli.waterfall import show_trace
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import reading

    task = reading.open_task(open_ledger(), task_id)
    emit(reading.events_of(task), as_json, lambda events: show_trace(task.ledger.reads.document_of(task), events))


@app.command(rich_help_panel=PANEL)
def delete(task_id: TaskToChange, as_json: AsJson = False) -> None:
    """Erase a finished task's params, results and events."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import managing

    managing.delete(open_ledger(), task_id)
    emit({"task_id": task_id, "deleted": True}, as_json, f"Deleted {task_id}.")
