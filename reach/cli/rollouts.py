"""`reach rollout`: ship a new version of an agent in stages, judged as it goes."""

from typing import Annotated, Any

import typer

from reach.cli.comparing import Judge, show_comparison
from reach.cli.options import AsJson
from reach.terminal import COLOURS, dollars, emit, percent, say, show_table
from reach_routing.common.durations import duration

app = typer.Typer(help="Ship a new version of an agent in stages, and let Reach judge it.", no_args_is_help=True)
_SIGNS = {"error": "Errors", "invalid_result": "Invalid results", "handover": "Handovers", "bad": "Bad feedback"}


@app.command()
def start(
    capability: str,
    candidate: Annotated[str, typer.Option(metavar="ID", help="The agent to try.")],
    steps: Annotated[str, typer.Option(help="Its percentage of the work at each stage.")] = "5,25,50,100",
    window: Annotated[int, typer.Option(help="Its attempts per stage.")] = 2000,
    shadow: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="First send it only copies, of this much of the work.")
    ] = None,
    judge: Judge = None,
    cost_factor: Annotated[float, typer.Option(help="How many times the incumbents' cost it may have.")] = 1.3,
    as_json: AsJson = False,
) -> None:
    """Give a candidate more and more of a capability's work, for as long as it does no worse."""
    from reach_routing.common.errors import Mistake
    from reach_routing.rollouts.rollouts import Proposal
    from reach_tasks.fleet import rolling_out
    from reach_tasks.ledger import open_ledger
    from reach_tasks.settings import local_author

    shares = [share.strip().removesuffix("%") for share in steps.split(",")]
    terms = {"window": window, "shadow": shadow, "judge": judge, "cost_factor": cost_factor}
    try:
        proposal = Proposal.read({"capability": capability, "candidate": candidate, "steps": shares} | terms)
    except Mistake as mistake:
        raise typer.BadParameter(str(mistake)) from None
    report = rolling_out.start(open_ledger(), proposal, local_author())
    follow = f"It advances or rolls back by itself; see `reach rollout status {capability}`."
    gets = f"copies of {shadow:g}%" if shadow else f"{report['share']:g}%"
    emit(report, as_json, f"{candidate} now gets {gets} of {report['capability']}. {follow}")


@app.command()
def status(capability: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """Show a rollout's state and evidence; with no capability, every one's."""
    from reach_tasks.comparing import pairs
    from reach_tasks.fleet import rolling_out
    from reach_tasks.ledger import open_ledger

    def show_all(reports: list[dict[str, Any]]) -> None:
        cells = [[each["capability"], each["candidate"], each["state"], _progress(each)] for each in reports]
        show_table(["Capability", "Candidate", "State", ""], cells, "There has been no rollout.")

    if capability is None:
        emit(rolling_out.statuses(open_ledger()), as_json, show_all)
    else:
        report = rolling_out.status(open_ledger(), capability)
        if report["comparison"] and report["comparison"]["compared"]:
            report["comparison"] = pairs.report(open_ledger(), report["rollout_id"])
        emit(report, as_json, _show)


@app.command()
def abort(capability: str, as_json: AsJson = False) -> None:
    """Give the work back to the incumbents."""
    from reach_tasks.fleet import rolling_out
    from reach_tasks.ledger import open_ledger
    from reach_tasks.settings import local_author

    emit(rolling_out.abort(open_ledger(), capability, local_author()), as_json, _show)


def _progress(report: dict[str, Any]) -> str:
    stage = f"stage {report['stage'] + 1} of {len(report['steps'])}"
    done = f"{report['compared']} of {report['needed']}"
    running = f"{stage}, with {report['share']:g}% of the work; {done} attempts"
    if report["shadow"]:
        running = f"in the shadow stage, with no real work; {done} copies"
    longer = ", more than the window since it looks worse" if report["needed"] > report["window"] else ""
    return str(report["reason"] or running + longer)


def _show(report: dict[str, Any]) -> None:
    state, evidence = report["state"], report["evidence"]
    say(f"{report['candidate']} for {report['capability']}: {state}, {_progress(report)}\n", COLOURS.get(state))
    if report["comparison"] and not report["passed_shadow"]:
        show_comparison(report["comparison"])
        return
    sides = evidence["candidate"], evidence["incumbent"]

    def rate(side: dict[str, Any], sign: str) -> str | None:
        return f"{side[sign]} ({percent(side[sign] / side['attempts'])})" if side["attempts"] else None

    rows = [
        ["Attempts", *(side["attempts"] for side in sides), ""],
        *([title, *(rate(side, sign) for side in sides), evidence["against"][sign]] for sign, title in _SIGNS.items()),
        ["Mean time", *(duration(side["mean_ms"]) for side in sides), evidence["against"]["slow"]],
    ]
    if any(side["mean_cost_usd"] for side in sides):
        allowed = f"may be {report['cost_factor']:g} times"
        costs = [dollars(side["mean_cost_usd"] or 0) if side["attempts"] else None for side in sides]
        rows.append(["Mean cost", *costs, allowed])
    show_table(["", report["candidate"], ", ".join(report["incumbents"]), "Evidence against"], rows, "")
    scale = f"Up to 1 is none, and at {evidence['rolls_back_at']} it is rolled back"
    say(f"\nThe evidence adds up to {evidence['strength']:g}. {scale}.", "dim")
