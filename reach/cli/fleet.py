"""Commands that change the fleet, and check or export its file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reach.cli.options import Agents, AsJson, File, flag
from reach.terminal import emit, say, show_caveats, show_table, warn
from reach_routing.common.errors import Absent, Mistake, ReachError

app = typer.Typer()
PANEL = "Fleet"
Force = Annotated[bool, flag("--force", "Remove an agent even if steps that wait for it will fail.")]


@app.command(rich_help_panel=PANEL)
def apply(
    file: File = Path("reach.yaml"),
    prune: Annotated[bool, flag("--prune", "Remove the agents that an earlier apply set and this file lacks.")] = False,
    dry_run: Annotated[
        bool, flag("--dry-run", "Only show the diff, and which recent tasks would go elsewhere.")
    ] = False,
    force: Force = False,
    at_start: Annotated[
        bool, flag("--at-start", "For a start-up script: skip the file if it was the last one applied or started with.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Store a fleet file: its sections replace the stored ones, and its agents are added or updated."""
    from reach.fleet_files import reading
    from reach_tasks.fleet import changing
    from reach_tasks.ledger import open_ledger
    from reach_tasks.settings import local_author

    if at_start and (prune or dry_run or force):
        raise typer.BadParameter("--at-start does not go with --prune, --dry-run or --force")
    with reading(file) as data:
        given, author = changing.FleetFile.read(data), local_author()
        if at_start:
            report = changing.apply_at_start(open_ledger(), given, author)
        else:
            report = changing.apply(open_ledger(), given, author, prune=prune, force=force, dry_run=dry_run)
    emit(report, as_json, _show_change)


def _show_change(report: dict[str, Any]) -> None:
    if not report["diff"]:
        say(f"Nothing changed; the fleet is at revision {report['revision']}.")
    elif "replay" in report:
        show_diff(report["diff"])
        _show_replay(report["replay"])
    else:
        say(f"Applied as revision {report['revision']}.")
    show_removals(report)
    show_caveats(report)


def show_removals(report: dict[str, Any]) -> None:
    removed, will = ("Would remove", "would") if "replay" in report else ("Removed", "will")
    if report["removed"]:
        say(f"{removed}: {', '.join(report['removed'])}")
    if report["moving_steps"]:
        say(f"Waiting steps that {will} move to other agents: {report['moving_steps']}.")
    if report["failing_steps"]:
        advice = "That needs --force." if "replay" in report else "`reach retry` runs a task again."
        say(f"Waiting steps that {will} fail: {report['failing_steps']}. {advice}", "yellow")


def show_diff(diff: str) -> None:
    for line in diff.splitlines():
        say(line, {"+": "green", "-": "red"}.get(line[:1], "dim"))


def _show_replay(replay: dict[str, Any]) -> None:
    say(f"\nNothing was stored. Of the last {replay['tasks']} tasks:", "bold")
    rows = [
        [each["tasks"], each["name"], each["was"], each["now"] or f"refused: {each['refused']}", each["example"]]
        for each in replay["changes"]
    ]
    show_table(["Tasks", "Asked for", "Went to", "Would go to", "Such as"], rows, "none would go elsewhere.")


@app.command(rich_help_panel=PANEL)
def validate(agents: Agents = None, file: File = Path("reach.yaml"), as_json: AsJson = False) -> None:
    """Check a fleet file and change nothing. Name the Python agents that it uses, unless Redis has them."""
    from reach.fleet_files import reading
    from reach.local.pools import cards_of
    from reach_routing.model.fleet import Fleet
    from reach_tasks.fleet import changing
    from reach_tasks.fleet.survey import Survey
    from reach_tasks.ledger import open_ledger

    with reading(file) as data:
        given, classes = changing.FleetFile.read(data), cards_of(agents or []).values()
        survey = Survey(given.agents)
        try:
            changing.check(given, classes, survey, onto=Fleet())
        except Mistake as mistake:
            try:
                stored = open_ledger().fleet.fresh().fleet
            except ReachError:
                raise with_class_advice(mistake, "validate") from None
            changing.check(given, classes, survey, onto=stored)
    counts = {"agents": len(given.agents), "routes": len(given.routes), "workflows": len(given.workflows)}
    emit(
        {"valid": True, **counts, "warnings": survey.warnings},
        as_json,
        f"{file} is valid: {', '.join(f'{n} {what[: -1 if n == 1 else None]}' for what, n in counts.items())}.",
    )
    warn([] if as_json else survey.warnings)


def with_class_advice(mistake: Mistake, command: str) -> Mistake:
    """With no Redis to ask, a Python agent is known only if it is named."""
    if not isinstance(mistake, Absent):
        return mistake
    return Mistake(mistake.path, f"{mistake.cause} (for a Python agent, run `reach {command} module:AgentClass`)")


@app.command(rich_help_panel=PANEL)
def register(
    file: Annotated[Path, typer.Option("--file", "-f", help="One card, as YAML or JSON.")], as_json: AsJson = False
) -> None:
    """Add or update one agent."""
    from reach.fleet_files import reading
    from reach_routing.model.cards import Card
    from reach_tasks.fleet import changing
    from reach_tasks.ledger import open_ledger
    from reach_tasks.settings import local_author

    with reading(file) as data:
        if isinstance(data, dict) and "agents" in data:
            raise Mistake(("agents",), "this is a fleet file; use `reach apply`")
        card = Card.read(data)
        change = changing.register(open_ledger(), card, local_author())
    report = {"agent_id": card.agent_id, "revision": change.revision, "warnings": change.warnings}
    emit(report, as_json, f"Registered {card.agent_id}.")
    warn([] if as_json else change.warnings)


@app.command(rich_help_panel=PANEL)
def unregister(agent_id: str, force: Force = False, as_json: AsJson = False) -> None:
    """Remove an agent. Its waiting steps move to other providers; if some cannot, it is refused."""
    from reach_tasks.fleet import changing
    from reach_tasks.ledger import open_ledger
    from reach_tasks.settings import local_author

    change = changing.unregister(open_ledger(), agent_id, local_author(), force=force)
    emit({"agent_id": agent_id, **change.report()}, as_json, show_removals)


@app.command(rich_help_panel=PANEL)
def export(as_json: AsJson = False) -> None:
    """Print the stored fleet as a file that `apply` takes."""
    from reach_routing.fleet.writing import as_yaml
    from reach_tasks.fleet import changing
    from reach_tasks.ledger import open_ledger

    emit(changing.export(open_ledger()), as_json, lambda fleet: print(as_yaml(fleet), end=""))
