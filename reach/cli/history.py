"""Commands that find tasks, and that act on one or on all that a filter matches."""

import sys
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach.cli.filters import with_filters
from reach.cli.options import AsJson, Limit, flag
from reach.cli.task_ids import OptionalTaskToChange
from reach.cli.tasks import PANEL
from reach.terminal import clock, emit, safe, say, show_table
from reach_routing.common.durations import duration
from reach_routing.common.errors import ReachError

if TYPE_CHECKING:
    from reach_tasks.ledger.filters import Filter
    from reach_tasks.lifecycle.bulk import Action

app = typer.Typer()
archive = typer.Typer(help="Look after the archive of finished tasks.", no_args_is_help=True)
DryRun = Annotated[bool, flag("--dry-run", "Only say what would be done.")]
Row = dict[str, Any]


@app.command(rich_help_panel=PANEL)
@with_filters
def tasks(wanted: "Filter | None", limit: Limit = None, as_json: AsJson = False) -> None:
    """List tasks, newest first."""
    from reach.cli.questions import waiting_words
    from reach_tasks.ledger import open_ledger
    from reach_tasks.ledger.filters import Filter

    most = limit or (None if as_json else 50)

    def show(rows: list[Row]) -> None:
        cells = [
            [
                row["task_id"],
                row["status"],
                row["name"],
                row["tenant"],
                row["agent_id"],
                clock(row["created_at"]),
                duration(row["ended_at"] and row["ended_at"] - row["created_at"])
                or ("waiting" in row and f"waits {waiting_words(row['waiting'])}")
                or None,
            ]
            for row in rows
        ]
        columns = ["Task", "Status", "Asked for", "Tenant", "Agent", "Submitted", "Took"]
        show_table(columns, cells, "No tasks match.", spare=["Tenant", "Submitted", "Agent"])
        if len(rows) == most:
            say(f"These are the newest {most}; --limit shows more.", "dim")

    emit(list(islice(open_ledger().search.all(wanted or Filter(), min(most or 200, 200)), most)), as_json, show)


@app.command(rich_help_panel=PANEL)
@with_filters
def cancel(
    wanted: "Filter | None", task_id: OptionalTaskToChange = None, dry_run: DryRun = False, as_json: AsJson = False
) -> None:
    """End a task, or all that match, and drop any attempt that is running."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import managing, reading
    from reach_tasks.settings import local_author

    ledger, verb = open_ledger(), "Would cancel" if dry_run else "Cancelled"

    def act(task_id: str) -> Row:
        managing.cancel(ledger, task_id, local_author(), dry_run=dry_run)
        return {"task_id": task_id}

    if task_id is None or wanted:
        _for_all("cancel", _only(wanted, task_id), act, verb, as_json, lambda row: str(row["task_id"]))
        return
    act(task_id)
    unknown = " An at-most-once call was under way, so a person must settle it: see `reach handover list`."
    is_unknown = not dry_run and managing.left_in_doubt(ledger, task_id)
    emit(reading.get_task(ledger, task_id), as_json, f"{verb} {task_id}.{unknown * is_unknown}")


@app.command(rich_help_panel=PANEL)
@with_filters
def retry(
    wanted: "Filter | None",
    task_id: OptionalTaskToChange = None,
    failed: Annotated[bool, flag("--failed", "Every failed task, unless filters narrow that.")] = False,
    budget_usd: Annotated[float | None, typer.Option(help="The task's new budget, with what it has spent.")] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run again only what failed, or was skipped by a failure."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.ledger.filters import Filter
    from reach_tasks.lifecycle import managing, reading
    from reach_tasks.settings import local_author

    ledger, verb = open_ledger(), "Would retry" if dry_run else "Retrying"

    def act(task_id: str) -> Row:
        steps = managing.retry(ledger, task_id, local_author(), dry_run=dry_run, budget_usd=budget_usd)
        return {"task_id": task_id, "steps": steps}

    if task_id is None or wanted or failed:
        wanted = _only(wanted or (Filter() if failed else None), task_id, "--failed or other filters")
        _for_all("retry", wanted, act, verb, as_json, lambda row: f"{row['task_id']}  {_some(row['steps'])}")
        return
    steps = act(task_id)["steps"]
    emit(reading.get_task(ledger, task_id) | {"retried_steps": steps}, as_json, f"{verb} {_some(steps)} of {task_id}.")


@app.command(rich_help_panel=PANEL)
@with_filters
def rerun(
    wanted: "Filter | None",
    task_id: OptionalTaskToChange = None,
    repeat: Annotated[bool, flag("--repeat", "Even those that reached an at-most-once capability.")] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Submit a finished task's input again, as a new task of the same owner and tenant."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import reruns

    def act(task_id: str) -> Row:
        return reruns.rerun(open_ledger(), task_id, repeat=repeat, dry_run=dry_run)

    def line(row: Row) -> str:
        return str(row["rerun_of"]) if dry_run else f"{row['task_id']}  reruns {row['rerun_of']}"

    if task_id is None or wanted:
        _for_all("rerun", _only(wanted, task_id), act, "Would rerun" if dry_run else "Rerunning", as_json, line)
    else:
        row = act(task_id)
        emit(row, as_json, f"Would rerun {task_id}." if dry_run else row["task_id"])


@archive.command()
def detach(as_json: AsJson = False) -> None:
    """Stop using the archive, or make way for another. It is left as it is, and tasks in Redis expire again."""
    from reach_tasks.ledger import open_ledger

    open_ledger().outbox.detach()
    emit({"detached": True}, as_json, "Detached. A process with REACH_ARCHIVE_URL attaches that archive.")


def _only(wanted: "Filter | None", task_id: str | None, like: str = "filters such as --status") -> "Filter":
    if task_id is not None or wanted is None:
        raise typer.BadParameter(f"give either a task id, or {like}")
    return wanted


def _for_all(
    action: "Action", wanted: "Filter", act: Callable[[str], Row], verb: str, as_json: bool, line: Callable[[Row], str]
) -> None:
    """Acts on every matching task. It lists them first, so it never meets one it started, and reports even if cut."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import bulk

    done: list[Row] = []
    left_out: dict[str, ReachError] = {}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())

    def show(rows: list[Row]) -> None:
        for row in rows:
            say(line(row))
        say(f"{verb} {len(rows):,} task{'s' * (len(rows) != 1)}." + f" Left out {len(left_out):,}." * bool(left_out))

    with progress:
        task_ids = list(progress.track(bulk.targets(open_ledger(), action, wanted), description="Finding"))
    if action == "retry":  # each joins the back of its session's line, so the oldest must go first
        task_ids.reverse()
    try:
        with progress:
            for task_id, outcome in bulk.each(progress.track(task_ids, description=action.title()), act):
                if isinstance(outcome, ReachError):
                    left_out[task_id] = outcome
                else:
                    done.append(outcome)
    finally:
        for task_id, error in left_out.items():
            print(safe(f"Left out {task_id}: {error.message.removeprefix(f'task {task_id} ')}"), file=sys.stderr)
        emit(done, as_json, show)


def _some(steps: list[str]) -> str:
    return ", ".join(steps[:8]) + (f" and {len(steps) - 8} more" if len(steps) > 8 else "")
