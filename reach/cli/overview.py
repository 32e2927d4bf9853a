"""Commands that show the fleet, and change nothing."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach.cli.fleet import PANEL
from reach.cli.options import AsJson, flag, json_object
from reach.terminal import clock, console, emit, percent, safe, say, show_table, table
from reach_routing.common.durations import duration

if TYPE_CHECKING:
    from rich.console import RenderableType

app = typer.Typer()


@app.command("list", rich_help_panel=PANEL)
def list_agents(
    watch: Annotated[bool, flag("--watch", "Keep it up to date.")] = False, as_json: AsJson = False
) -> None:
    """Show each agent's live state."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.reports import overview

    if watch and not as_json and console().is_terminal:
        from rich.live import Live

        with Live(console=console(), auto_refresh=False) as live:
            while True:
                live.update(agents_table(overview.agents(open_ledger())), refresh=True)
                time.sleep(1)
    while True:
        emit(overview.agents(open_ledger()), as_json, lambda rows: console().print(agents_table(rows)))
        if not watch:
            return
        time.sleep(1)


def agents_table(rows: list[dict[str, Any]]) -> "RenderableType":
    if not rows:
        return "No agents yet. Add one with `reach apply --file reach.yaml` or `reach worker module:AgentClass`."
    from rich.console import Group
    from rich.text import Text

    troubled = [
        row for row in rows if row["last_error"] and (row["backing_off"] or row["success_rate"] not in (None, 1))
    ]
    suspended = [
        Text(safe(f"{row['agent_id']} has {row['suspended']:,} suspended; `reach tasks` shows what for."), "dim")
        for row in rows
        if row["suspended"]
    ]
    return Group(_agents(rows), *suspended, *(Text(_last_error(row), "yellow") for row in troubled))


def _last_error(row: dict[str, Any]) -> str:
    error, waiting = row["last_error"], f"; {row['backing_off']} backing off" if row["backing_off"] else ""
    said = f"{error['code']}: {error['message'][:120]} (task {error['task_id']})"
    return safe(f"{row['agent_id']} last failed at {clock(error['at'])}: {said}{waiting}")


def _agents(rows: list[dict[str, Any]]) -> "RenderableType":
    return table(
        ["Agent", "Status", "Workers", "Queued", "Running", "Breaker", "Oldest", "Success", "Mean", "P95"],
        [
            [
                *(row[name] for name in ("agent_id", "status", "workers", "queued", "running", "breaker")),
                duration(row["oldest_wait_ms"] or None),
                percent(row["success_rate"]),
                duration(row["mean_ms"]),
                duration(row["p95_ms"]),
            ]
            for row in rows
        ],
    )


@app.command(rich_help_panel=PANEL)
def capabilities(as_json: AsJson = False) -> None:
    """Show what can be asked for, and who offers it."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.reports import overview

    def show(rows: list[dict[str, Any]]) -> None:
        cells = [
            [row["name"], ", ".join(row["providers"]), ", ".join(row["aliases"]) or None, row["description"]]
            for row in rows
        ]
        show_table(["Capability", "Providers", "Aliases", "Description"], cells, "No capabilities yet: add an agent.")

    emit(overview.capabilities(open_ledger()), as_json, show)


@app.command(rich_help_panel=PANEL)
def explain(
    capability: str,
    params: Annotated[str, typer.Option(metavar="JSON")] = "{}",
    metadata: Annotated[str, typer.Option(metavar="JSON")] = "{}",
    session_id: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Show which agent would get a task now, and why the others would not."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.reports import overview

    def show(decision: dict[str, Any]) -> None:
        waits = f", and would wait: {decision['waits']}" if decision["waits"] else ""
        say(f"{decision['capability']} would go to {decision['agent_id']}{waits}", "bold")
        if route := decision["route"]:
            weights = ", ".join(f"{agent_id} {weight:g}" for agent_id, weight in route["targets"].items())
            say(f"  by the route {'when ' + route['when'] if route.get('when') else 'with no condition'}: {weights}")
        for candidate in decision["candidates"][1:]:
            say(f"  not {candidate['agent_id']}: {candidate['lost']}")
        for warning in decision["warnings"]:
            say(f"  {warning}", "yellow")

    emit(
        overview.explain(
            open_ledger(), capability, json_object(params, "--params"), json_object(metadata, "--metadata"), session_id
        ),
        as_json,
        show,
    )


@app.command(rich_help_panel=PANEL)
def graph(name: str, as_json: AsJson = False) -> None:
    """Print a workflow as a Mermaid flowchart."""
    from reach_routing.workflows.mermaid import flowchart
    from reach_routing.workflows.submissions import Submission
    from reach_tasks.ledger import open_ledger
    from reach_tasks.settings import settings

    chart = flowchart(Submission.of({"workflow": name}).plan(open_ledger().fleet.fresh(), settings()))
    emit({"workflow": name, "mermaid": chart}, as_json, chart)
