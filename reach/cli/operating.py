"""Commands for a fleet that is live."""

from typing import Annotated, Any, Literal

import typer

from reach.cli.fleet import Force, show_diff, show_removals
from reach.cli.options import AsJson, flag, span_ms
from reach.cli.task_ids import TaskToChange
from reach.terminal import clock, emit, percent, say, show_table, warn
from reach_routing.common.durations import duration

app = typer.Typer()
PANEL = "Operate"


@app.command(rich_help_panel=PANEL)
def history(
    revision: Annotated[int | None, typer.Argument(help="Show this one, with its diff.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the fleet's revisions, newest first."""
    from reach_tasks.fleet import revisions
    from reach_tasks.ledger import open_ledger

    def show_one(row: dict[str, Any]) -> None:
        say(f"Revision {row['revision']}, {clock(row['at'])}, by {row['author']}: {row['action']}", "bold")
        show_diff(row["diff"])

    def show(rows: list[dict[str, Any]]) -> None:
        cells = [[row["revision"], clock(row["at"]), row["author"], _size(row["diff"]), row["action"]] for row in rows]
        show_table(["Revision", "When", "Author", "Lines", "Change"], cells, "The fleet has not been changed yet.")

    if revision is None:
        emit(open_ledger().fleet.revisions(), as_json, show)
    else:
        emit(revisions.revision(open_ledger(), revision), as_json, show_one)


def _size(diff: str) -> str:
    signs = [line[:1] for line in diff.splitlines()]
    return f"+{signs.count('+')} -{signs.count('-')}"


@app.command(rich_help_panel=PANEL)
def rollback(revision: int, force: Force = False, as_json: AsJson = False) -> None:
    """Make the fleet what it was at a revision. That is a new revision, so it can be undone too."""
    from reach_tasks.fleet import revisions
    from reach_tasks.ledger import open_ledger
    from reach_tasks.settings import local_author

    def show(report: dict[str, Any]) -> None:
        show_diff(report["diff"])
        how = ", but for a rollout" if report["warnings"] else ""
        say(f"The fleet is as it was at revision {revision}{how}, and is now at {report['revision']}.")
        warn(report["warnings"])
        show_removals(report)

    emit(revisions.rollback(open_ledger(), revision, local_author(), force=force).report(), as_json, show)


@app.command(rich_help_panel=PANEL)
def schedules(as_json: AsJson = False) -> None:
    """List the schedules: when each fires next, and how its last run stands."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.reports import schedules as report

    def cells(row: dict[str, Any]) -> list[Any]:
        next_at = row["next_at"] and clock(row["next_at"])
        return [row["name"], row["timing"], next_at, row["last_task_id"], row["last_status"], row["skipped"]]

    def show(rows: list[dict[str, Any]]) -> None:
        headings = ["Schedule", "When", "Next", "Last task", "Status", "Skipped"]
        show_table(headings, [cells(row) for row in rows], "The fleet has no schedules.")

    emit(report.schedules(open_ledger()), as_json, show)


@app.command(rich_help_panel=PANEL)
def pause(agent_id: str, as_json: AsJson = False) -> None:
    """Let an agent start nothing. Its work moves to others, or waits."""
    from reach_tasks.fleet.pausing import set_paused
    from reach_tasks.ledger import open_ledger
    from reach_tasks.reports import overview

    set_paused(open_ledger(), agent_id, True)
    row = overview.agent(open_ledger(), agent_id)
    emit(row, as_json, f"Paused {agent_id}. Attempts left to finish: {row['running']}.")


@app.command(rich_help_panel=PANEL)
def resume(agent_id: str, as_json: AsJson = False) -> None:
    """End a pause, and let an open breaker probe at once."""
    from reach_tasks.fleet.pausing import set_paused
    from reach_tasks.ledger import open_ledger
    from reach_tasks.reports import overview

    set_paused(open_ledger(), agent_id, False)
    row = overview.agent(open_ledger(), agent_id)
    emit(row, as_json, f"Resumed {agent_id}. Steps waiting for it: {row['queued']}.")


@app.command(rich_help_panel=PANEL)
def feedback(
    task_id: TaskToChange,
    rating: Literal["good", "bad"],
    capability: Annotated[
        str | None, typer.Option(metavar="NAME", help="With bad: where this free-text request should have gone.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rate a task's result, for rollouts and adaptive routes, or correct the matcher."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle.feedback import rate

    rated = rate(open_ledger(), task_id, rating, capability=capability)
    said = f"Rated {rating}." if rated["counted"] else f"It was rated {rated['rating']} already; that stands."
    if taught := rated.get("taught"):
        said += f" The matcher now gives this request to {taught}; `reach examples` lists what it has learnt."
    emit(rated, as_json, said)


@app.command(rich_help_panel=PANEL)
def stats(
    since: Annotated[str, typer.Option(help="Counted in whole hours, up to 7d.")] = "24h", as_json: AsJson = False
) -> None:
    """Show how often tasks succeed, recover and need a person, and suggest timeouts."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.reports.stats import stats as gather

    def show(found: dict[str, Any]) -> None:
        say(f"{found['tasks']:,} tasks have ended since {clock(found['since'])}.", "bold")
        say(f"  First-touch success  {percent(found['first_touch_success']) or '-'}")
        say(f"  Workflow completion  {percent(found['workflow_completion']) or '-'}")
        say(f"  Handover rate        {percent(found['handover_rate']) or '-'}")
        say(f"  Mean recovery time   {duration(found['mean_recovery_ms']) or '-'}\n")
        cells = [
            [
                row["agent_id"],
                percent(row["success_rate"]),
                duration(row["mean_ms"]),
                duration(row["p95_ms"]),
                row["suggested_timeout_ms"],
            ]
            for row in found["agents"]
        ]
        show_table(["Agent", "Success", "Mean", "P95", "Suggested timeout_ms"], cells, "No agents yet.")

    emit(gather(open_ledger(), span_ms(since) or 0), as_json, show)


@app.command(rich_help_panel=PANEL)
def doctor(
    capability: Annotated[str | None, typer.Argument()] = None,
    check: Annotated[bool, flag("--check", "Exit with status 1 if there is a problem.")] = False,
    as_json: AsJson = False,
) -> None:
    """Explain why a capability is not being served, and name those that have no fallback."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.reports.doctor import diagnose

    findings = diagnose(open_ledger(), capability)
    problems = [each for each in findings if each["level"] == "problem"]

    def show(findings: list[dict[str, Any]]) -> None:
        show_table(["", "Of", "Finding"], [[each["level"], each["subject"], each["cause"]] for each in findings], "")
        if fixes := dict.fromkeys(each["fix"] for each in problems or findings if each["fix"]):
            say("\nNext, run:" if problems else "\nFor the warnings, run:", "bold")
            for fix in fixes:
                say(f"  {fix}")

    emit(findings, as_json, show)
    raise typer.Exit(int(check and bool(problems)))
