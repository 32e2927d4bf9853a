"""The options that commands share, and the reading of their values."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from reach_routing.common.durations import UNIT_MS


def flag(name: str, meaning: str) -> Any:
    """With no metavar, the help would show `<bool>` beside it, as if it took a value."""
    return typer.Option(name, help=meaning, metavar="")


AsJson = Annotated[bool, flag("--json", "Print JSON.")]
File = Annotated[Path, typer.Option("--file", "-f", help="YAML or JSON.")]
Agents = Annotated[
    list[str] | None, typer.Argument(metavar="module:AgentClass", help="Python agents, such as agents:Weather.")
]
Concurrency = Annotated[
    int | None,
    typer.Option(
        "--concurrency",
        "-c",
        min=1,
        help="Slots for each agent. Default: 16, or for a class at least 4.",
    ),
]
Limit = Annotated[int | None, typer.Option(min=1, max=10**9, help="Default: 50, or all with --json.")]


def span_ms(text: str | None) -> int | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*(ms|s|m|h|d)", text.strip().lower())):
        raise typer.BadParameter(f"{text!r} should be a span such as 90s, 15m, 2h or 7d", param_hint="--since")
    return int(float(match[1]) * UNIT_MS[match[2]])


def json_value(text: str, option: str, like: str = '{"city": "Oslo"}') -> Any:
    """JSON from the command line; `-` reads standard input, for what is too long to pass."""
    try:
        return json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"not JSON ({error}); write it like '{like}'", param_hint=option) from None


def json_object(text: str, option: str) -> dict[str, Any]:
    if not isinstance(value := json_value(text, option), dict):
        raise typer.BadParameter("""should be a JSON object, like '{"city": "Oslo"}'""", param_hint=option)
    return value
