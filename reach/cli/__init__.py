"""The `reach` command. Each command imports what it needs when it runs, so that the others start quickly."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from reach.cli import (
    comparing,
    deploy,
    fleet,
    handovers,
    history,
    identity,
    language,
    operating,
    overview,
    processes,
    rollouts,
    starter,
    tasks,
    usage,
    waits,
)
from reach.terminal import complain
from reach_routing.common.errors import ReachError

app = typer.Typer(
    help="Route tasks to the right agent, and never lose one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (processes.app, tasks.app, waits.app, fleet.app, overview.app, operating.app, language.app, deploy.app):
    app.add_typer(commands)
app.add_typer(handovers.app, name="handover", rich_help_panel="Tasks")
app.add_typer(rollouts.app, name="rollout", rich_help_panel=operating.PANEL)
app.add_typer(comparing.app)
app.add_typer(history.app)
app.add_typer(history.archive, name="archive", rich_help_panel=operating.PANEL)
app.add_typer(usage.app)
app.add_typer(identity.app)
app.add_typer(starter.app)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("agent-reach-celery"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.", metavar="")
    ] = False,
) -> None:
    pass


def _speed_up() -> None:
    """A command spends most of its time importing, and collecting garbage among what it has imported."""
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # httpx's optional command line: rich and pygments
    if sys.argv[1:2] != ["serve"]:  # users' tools run in that process, and may count on finalizers
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)


def main() -> None:
    _speed_up()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="reach")
    except ReachError as error:
        sys.exit(complain(error))
