"""How commands print."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from reach_routing.common.errors import BadFile, ReachError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text


COLOURS = {
    **dict.fromkeys(("SUCCEEDED", "idle", "closed", "promoted", "ok"), "green"),
    **dict.fromkeys(("RUNNING", "running"), "cyan"),
    **dict.fromkeys(("RETRYING", "WAITING", "retrying", "half-open", "paused", "warning"), "yellow"),
    **dict.fromkeys(("FAILED", "TERMINATED", "dead", "offline", "blocked", "open", "rolled_back", "problem"), "red"),
    "NEED_HANDOVER": "magenta",
    "NEED_INPUT": "magenta",
    "SKIPPED": "dim",
}
_LONGEST_ID = 36


@cache
def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def safe(text: object) -> str:
    """Agents' and users' words, without the control characters that would drive a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def say(text: object = "", style: str | None = None) -> None:
    console().print(safe(text), style=style, soft_wrap=True)


def print_json(data: Any, indent: int | None = None) -> None:
    print(json.dumps(data, indent=indent, ensure_ascii=(sys.stdout.encoding or "").lower() != "utf-8"), flush=True)


def emit(data: Any, as_json: bool, show: Callable[[Any], None] | str) -> None:
    if as_json:
        print_json(data, indent=2 if sys.stdout.isatty() else None)
    elif isinstance(show, str):
        say(show)
    else:
        show(data)


def complain(error: ReachError) -> int:
    """The one way that an error is shown. Gives the exit status."""
    if "--json" in sys.argv:
        print_json(error.written())
    print(f"Error: {safe(error)}", file=sys.stderr)
    return 2 if isinstance(error, BadFile) or error.code in ("invalid_settings", "invalid_agent") else 1


def cell(value: object) -> "Text":
    from rich.text import Text

    if isinstance(value, Text):
        return value
    return Text("-" if value is None else safe(value), style=COLOURS.get(str(value), ""))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """On a narrow terminal it breaks lines between words, so that an id can still be copied."""
    from rich.table import Table

    cells = [[cell(value) for value in row] for row in rows]
    columns = [[cell(heading), *(row[index] for row in cells)] for index, heading in enumerate(headings)]
    widths = [min(max(text.cell_len for text in column), console().width) for column in columns]
    least = [min(max(_longest_word(text) for text in column), _LONGEST_ID) for column in columns]
    gap = 2 if sum(least) + 2 * len(least) <= console().width else 1
    excess = sum(widths) + gap * (len(widths) - 1) - console().width
    for _ in range(excess if excess <= sum(widths) - sum(least) else 0):  # what cannot fit stays one line a row
        widths[max(range(len(widths)), key=lambda index: widths[index] - least[index])] -= 1
    made = Table(box=None, pad_edge=False, padding=(0, gap, 0, 0), header_style="bold")
    for heading, width in zip(headings, widths, strict=True):
        made.add_column(heading, overflow="fold", width=width)
    made.width = sum(widths) + gap * (len(widths) - 1)
    for row in cells:
        made.add_row(*row)
    return made


def _longest_word(text: "Text") -> int:
    from rich.cells import cell_len

    return max(map(cell_len, text.plain.split()), default=0)


def show_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str, spare: Sequence[str] = ()
) -> None:
    """A terminal that is too narrow goes without the `spare` columns, the first of them first."""
    made = table(headings, rows)
    if spare and (made.width or 0) > console().width:
        kept = [index for index, heading in enumerate(headings) if heading != spare[0]]
        show_table([headings[i] for i in kept], [[row[i] for i in kept] for row in rows], if_empty, spare[1:])
    else:
        console().print(made if rows else if_empty, crop=False)


def dollars(amount: float) -> str:
    """To the cent, and below a dollar to the millionth."""
    whole, _, fraction = f"{amount:,.{2 if amount >= 1 else 6}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}".replace(".0%", "%")


def clock(at_ms: int) -> str:
    return f"{datetime.fromtimestamp(at_ms / 1000):%Y-%m-%d %H:%M:%S}"


def brief(value: Any, most: int = 80) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def show_caveats(report: dict[str, Any]) -> None:
    """Where the stored fleet is not what the applied file says."""
    if report.get("skipped"):
        say("The fleet file was applied before, so later changes are kept. `reach apply` applies it again.", "dim")
    warn(report["warnings"])
    for capability in report["kept_routes"]:
        say(f"The route for {capability} stays as its rollout has it; to change it, edit a `reach export`.", "yellow")
    if report.get("not_in_file"):
        names = ", ".join(report["not_in_file"])
        say(f"Kept, though this file lacks them: {names}. `reach apply --prune` removes them.", "yellow")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(warning, "yellow")
