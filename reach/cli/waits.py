"""Commands for a task that waits: send it a signal, or answer its question."""

from typing import Annotated

import typer

from reach.cli.options import AsJson, json_value
from reach.cli.task_ids import TaskToChange
from reach.cli.tasks import PANEL
from reach.terminal import emit

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def signal(
    task_id: TaskToChange,
    name: str,
    data: Annotated[str, typer.Option(metavar="JSON", help="Any JSON; - reads it from standard input.")] = "null",
    idempotency_key: Annotated[str | None, typer.Option(help="The same key sends it only once.")] = None,
    as_json: AsJson = False,
) -> None:
    """Wake a step that waits for a signal. If none does yet, the signal is kept."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import reading, waking
    from reach_tasks.settings import local_author

    waking.signal(open_ledger(), task_id, name, json_value(data, "--data"), local_author(), idempotency_key)
    emit(reading.get_task(open_ledger(), task_id), as_json, f"Sent {name} to {task_id}.")


@app.command(rich_help_panel=PANEL, context_settings={"ignore_unknown_options": True})  # -5 is an answer
def answer(
    task_id: TaskToChange,
    value: Annotated[str, typer.Argument(metavar="JSON", help="""Such as '"A-1"'; - reads it from standard input.""")],
    question: Annotated[str | None, typer.Option(metavar="ID", help="Which one, if the task has several.")] = None,
    as_json: AsJson = False,
) -> None:
    """Answer a task's question."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import reading, waking
    from reach_tasks.settings import local_author

    waking.answer(open_ledger(), task_id, json_value(value, "JSON", like='"A-1"'), local_author(), question)
    emit(reading.get_task(open_ledger(), task_id), as_json, f"Answered {task_id}.")
