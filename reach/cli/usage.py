"""`reach usage`."""

from typing import Annotated, Any, Literal

import typer

from reach.cli.operating import PANEL
from reach.cli.options import AsJson, span_ms
from reach.terminal import dollars, emit, say, show_table

app = typer.Typer()
_BAR_WIDTH = 20
_EIGHTHS = " ▏▎▍▌▋▊▉"


@app.command(rich_help_panel=PANEL)
def usage(
    by: Annotated[Literal["tenant", "agent", "capability", "model"], typer.Option(help="What a row is.")] = "tenant",
    since: Annotated[str, typer.Option(help="Only this recent, such as 15m, 2h or 7d.")] = "30d",
    as_json: AsJson = False,
) -> None:
    """Show the tokens that were used, and what they cost."""
    from reach_routing.fleet.access import DIRECT
    from reach_tasks.ledger import open_ledger
    from reach_tasks.reports.usage import usage as gather

    def show(rows: list[dict[str, Any]]) -> None:
        costs, tokens = [row["cost_usd"] for row in rows], [row["input_tokens"] + row["output_tokens"] for row in rows]
        sizes = costs if any(costs) else tokens
        cells = [
            [
                row[by] or "(none)",
                f"{row['input_tokens']:,}",
                f"{row['output_tokens']:,}",
                dollars(row["cost_usd"]),
                _bar(size / (max(sizes) or 1)),
            ]
            for row, size in zip(rows, sizes, strict=True)
        ]
        show_table([by.title(), "Tokens in", "Tokens out", "Cost", ""], cells, f"No usage in the last {since}.")
        if rows:
            say(f"\n{sum(tokens):,} tokens and {dollars(sum(costs))} in the last {since}.", "bold")

    emit(gather(open_ledger(), by, span_ms(since) or 0, DIRECT), as_json, show)


def _bar(share: float) -> str:
    whole, eighths = divmod(max(round(share * _BAR_WIDTH * 8), share > 0), 8)
    return ("█" * whole + _EIGHTHS[eighths]).rstrip()
