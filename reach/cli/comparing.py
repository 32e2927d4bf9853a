"""`reach compare`: try a candidate on stored tasks, and show how it did."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach.cli.filters import with_filters
from reach.cli.operating import PANEL
from reach.cli.options import AsJson
from reach.terminal import brief, dollars, emit, percent, say, show_table
from reach_routing.common.durations import duration

if TYPE_CHECKING:
    from reach_tasks.ledger.filters import Filter

app = typer.Typer()
Judge = Annotated[str | None, typer.Option(metavar="CAPABILITY", help="It says which of two results is better.")]
_FAILURES = {"error": "Errors", "invalid_result": "Invalid results", "handover": "Handovers"}
_MOST_PAIRS = 10


@app.command(rich_help_panel=PANEL)
@with_filters
def compare(
    wanted: "Filter | None",
    name: Annotated[str, typer.Argument(metavar="CAPABILITY")],
    candidate: Annotated[str, typer.Option(metavar="ID", help="The agent to try.")],
    limit: Annotated[int, typer.Option(min=1, help="How many steps to copy, newest first.")] = 200,
    judge: Judge = None,
    as_json: AsJson = False,
) -> None:
    """Send stored tasks' params to a candidate, and compare its results with theirs. No caller sees a copy."""
    from rich.console import Console
    from rich.text import Text

    from reach_tasks.comparing import stored
    from reach_tasks.ledger import open_ledger
    from reach_tasks.ledger.filters import Filter

    with Console(stderr=True).status("Finding tasks") as progress:

        def tell(done: int, outage: str) -> None:
            progress.update(Text(f"Compared {done} of at most {limit}" + (f"; waiting for {outage}" if outage else "")))

        report = stored.compare(open_ledger(), name, candidate, judge, wanted or Filter(), limit, tell)
    emit(report, as_json, show_comparison)


def show_comparison(report: dict[str, Any]) -> None:
    ours, theirs = sides = report["candidate"], report["incumbent"]
    dropped = f", and {report['dropped']} dropped" if report["dropped"] else ""
    say(f"{report['compared']} copies of {report['capability']} compared{dropped}; {report['same']} gave the same.\n")
    if not report["compared"]:
        return
    rows: list[list[object]] = [
        ["Success", *(f"{percent(side['success_rate'])} ({_range(side['success_interval'])})" for side in sides)],
        *([title, *(side[name] for side in sides)] for name, title in _FAILURES.items() if ours[name] or theirs[name]),
        ["Time, p95", *(duration(side["p95_ms"]) for side in sides)],
        ["Cost", *(dollars(side["cost_usd"]) for side in sides)],
        *([["Judged better", report["better"], report["worse"]]] if report["judge"] else []),
    ]
    show_table(["", ours["agent_id"], theirs["agent_id"]], rows, "")
    say("\nRanges are 95% intervals.", "dim")
    if report["judge"]:
        wins = (
            f" Where it chose, {ours['agent_id']} wins {_range(span)}." if (span := report["better_interval"]) else ""
        )
        say(f"The judge called {report['tie']} even, and gave no verdict on {report['unjudged']}.{wins}")
    elif report["unjudged"]:
        say(f"{report['unjudged']} results differ, which is not counted as worse. A --judge would weigh them.")
    _show_pairs(report)
    say(*_finding(report))
    if count := report.get("without_session"):
        cause = f"{count} of the real steps had a session, which their copies lacked"
        say(f"{cause}. The copies of `reach rollout start --shadow` get it.", "yellow")


def _show_pairs(report: dict[str, Any]) -> None:
    def said(side: dict[str, Any]) -> str:
        if side["outcome"] == "success" or side["result"] is not None:
            return brief(side["result"], 200)
        return f"({side['error']['message'][:200] if side['error'] else side['outcome']})"

    if pairs := report.get("pairs"):
        say()
        rows = [
            [brief(pair["params"], 200), said(pair["candidate"]), said(pair["incumbent"]), pair["verdict"]]
            for pair in pairs[:_MOST_PAIRS]
        ]
        show_table(["Params", report["candidate"]["agent_id"], report["incumbent"]["agent_id"], "Verdict"], rows, "")
        if len(pairs) > _MOST_PAIRS:
            say(f"{len(pairs) - _MOST_PAIRS} more are in --json, and on the console's Changes page.", "dim")


def _finding(report: dict[str, Any]) -> tuple[str, str]:
    name, count = report["candidate"]["agent_id"], report["compared"]
    if report["finding"] == "worse":
        return f"\n{name} is worse: {report['reason']}.", "red"
    if report["finding"] == "unclear":
        return f"\n{name} may be worse: {report['reason']}, but that could be chance. More copies would tell.", "yellow"
    return f"\nThese {count} copies show no sign that {name} is worse.", "green"


def _range(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.0%} to {interval[1]:.0%}"
