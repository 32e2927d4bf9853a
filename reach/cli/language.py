"""Commands that try sentences on the fleet and show what it has learnt. They run no task."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach.cli.options import AsJson, flag
from reach.terminal import clock, console, emit, percent, print_json, say, show_table, table
from reach_routing.common.errors import ReachError

if TYPE_CHECKING:
    from reach_routing.model.catalog import Catalog

app = typer.Typer()
PANEL = "Free text"
_SHOWN_PAIRS = 15


@app.command(rich_help_panel=PANEL)
def classify(as_json: Annotated[bool, flag("--json", "It always prints JSON.")] = False) -> None:
    """Read a request per line, and print a JSON line for each: its capability or null, and the candidates."""
    from reach_tasks.free_text.matching import match, matcher
    from reach_tasks.ledger import open_ledger
    from reach_tasks.settings import settings

    ledger = open_ledger()
    matcher().classifier(_catalog(), ledger.examples.fresh())
    if sys.stdin.isatty():
        print("Type a request per line; Ctrl-D ends.", file=sys.stderr)
    for text in _lines(settings().max_request_chars):
        try:
            found = match(ledger.fleet.fresh(), text, taught=ledger.examples.fresh())
            candidates = [{"capability": name, "score": score} for name, score in found.candidates]
            answer: dict[str, Any] = {"capability": found.capability, "candidates": candidates}
        except ReachError as error:
            if error.code != "too_large":
                raise
            answer = {"capability": None, "candidates": []} | error.written()
        print_json(answer)


def _lines(longest: int) -> Iterator[str]:
    """Yields stdin's lines as they arrive. An overlong line is cut just past `longest`, so it is still refused."""
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline="\n")  # type: ignore[union-attr]
    while rest := (line := sys.stdin.readline(longest + 2)):
        while rest and not rest.endswith("\n"):
            rest = sys.stdin.readline(longest)
        yield line.removesuffix("\n").removesuffix("\r")


@app.command("eval", rich_help_panel=PANEL)
def evaluate(
    file: Annotated[Path, typer.Argument(help="CSV or JSON Lines, with a request and its capability in each row.")],
    as_json: AsJson = False,
) -> None:
    """Score the matcher on your own labelled requests, and list the capabilities that it confuses."""
    from rich.console import Console
    from rich.progress import track

    from reach_routing.free_text.scoring import Trial, score
    from reach_tasks.free_text.labelled import labelled
    from reach_tasks.free_text.matching import match
    from reach_tasks.ledger import open_ledger

    catalog, taught, trials = _catalog(), open_ledger().examples.fresh(), []
    requests = labelled(file, catalog)
    quiet = not sys.stderr.isatty()
    for request, expected in track(requests, "Matching", console=Console(stderr=True), transient=True, disable=quiet):
        found = match(catalog, request, taught=taught)
        trials.append(Trial(request, expected, found.candidates[0][0], sure=found.capability is not None))
    emit(score(trials), as_json, _show_score)


def _show_score(report: dict[str, Any]) -> None:
    say(f"{report['requests']:,} requests, {report['out_of_scope']:,} of them out of scope.\n")
    measures = [
        ("accuracy", "in scope, and the first candidate is right"),
        ("coverage", "in scope, and routed with no question"),
        ("wrong", "routed to a wrong capability, of all requests"),
        ("out_of_scope_refused", "out of scope, and not routed"),
    ]
    rows = [(name.replace("_", " "), percent(report[name]), meaning) for name, meaning in measures]
    console().print(table(("Measure", "Share", "Requests that are"), rows))
    if not (pairs := report["confused"]):
        say("\nNo capabilities were confused.")
        return
    say("\nConfused, worst first. Give these capabilities examples that tell them apart.\n")
    confused = [
        (each["expected"] or "(out of scope)", each["matched"], each["wrong"], each["asked"], each["examples"][0][:80])
        for each in pairs[:_SHOWN_PAIRS]
    ]
    console().print(table(("Expected", "Matched", "Wrong", "Asked", "Such as"), confused))
    if len(pairs) > _SHOWN_PAIRS:
        say(f"…and {len(pairs) - _SHOWN_PAIRS} more; --json lists all.")


@app.command(rich_help_panel=PANEL)
def examples(
    forget: Annotated[str | None, typer.Option(metavar="ID", help="Erase the one that this task taught.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the requests that `reach feedback ID bad --capability NAME` has taught the matcher, newest first."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import feedback

    if forget is None:
        emit(feedback.examples(open_ledger()), as_json, _show_examples)
    else:
        emit(feedback.forget(open_ledger(), forget), as_json, f"Forgot the request of {forget}.")


def _show_examples(found: list[dict[str, Any]]) -> None:
    rows = [
        (
            each["task_id"],
            each["capability"] + ("" if each["in_use"] else " (not in use)"),
            each["request"],
            each["taught_by"],
            clock(each["taught_at"]),
        )
        for each in found
    ]
    if_empty = "Nothing has been taught. Correct a free-text task with `reach feedback ID bad --capability NAME`."
    show_table(("Task", "Capability", "Request", "By", "When"), rows, if_empty, spare=("By", "When"))


def _catalog() -> "Catalog":
    from reach_tasks.ledger import open_ledger

    if not (catalog := open_ledger().fleet.fresh()).offers:
        raise ReachError("capability_not_found", "the fleet has no capabilities; add some with `reach apply`")
    return catalog
