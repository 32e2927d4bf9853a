"""Commands for starting a project."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from reach.cli import fleet, processes
from reach.cli.options import AsJson
from reach.terminal import emit, print_json, say
from reach_routing.common.errors import ReachError

app = typer.Typer()

_AGENTS = '''\
from reach import Agent, tool


class Greeter(Agent):
    name = "greeter"

    @tool(name="text.greet")
    def greet(self, name: str) -> dict[str, str]:
        """Greet someone by name."""
        return {"text": f"Hello, {name}!"}
'''
_FLEET = """\
# yaml-language-server: $schema=reach.schema.json
# `reach up` applies this file. Routes, workflows, schedules and agents in other languages go here.
retry_policy:
  max_retries: 2
aliases:
  hello: text.greet
"""
_TEST = """\
from pathlib import Path

from agents import Greeter

from reach import submit_task
from reach.testing import run_tool

pytest_plugins = ["reach.testing"]


def test_the_tool_alone():
    assert run_tool(Greeter(), "text.greet", {"name": "Ada"}) == {"text": "Hello, Ada!"}


def test_through_a_real_redis_and_worker(reach_stack):
    reach_stack.python_agent("agents:Greeter", cwd=Path(__file__).parent)
    task = submit_task.delay("text.greet", {"name": "Ada"}).get(timeout=30)
    assert task["result"] == {"text": "Hello, Ada!"}
"""
_NEXT = """\
  reach up agents:Greeter --reload
  reach submit hello --params '{"name": "Ada"}' --wait    # in a second terminal
  pytest                                                  # needs the `testing` extra"""


@app.command(rich_help_panel=processes.PANEL)
def init(
    folder: Annotated[Path, typer.Argument(help="Default: the current one.", show_default=False)] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write a small project that runs: an agent, a fleet file and a test."""
    texts = {"agents.py": _AGENTS, "reach.yaml": _FLEET, "test_agents.py": _TEST}
    texts["reach.schema.json"] = json.dumps(_schema(), indent=2) + "\n"
    try:
        if taken := [name for name in texts if (folder / name).exists() or (folder / name).is_symlink()]:
            cause = f"{folder / taken[0]} exists, so nothing was written; name a new folder: reach init FOLDER"
            raise ReachError("invalid_params", cause)
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise ReachError("invalid_params", f"cannot write {error.filename}: {error.strerror}") from None

    def show(_: object) -> None:
        say(f"Wrote {', '.join(texts)}. Next{'' if folder == Path() else f', in {folder}'}:")
        say(_NEXT)

    emit({"files": [str(folder / name) for name in texts]}, as_json, show)


@app.command(rich_help_panel=fleet.PANEL)
def schema(as_json: AsJson = True) -> None:
    """Print the fleet file's JSON Schema, for editors."""
    print_json(_schema(), indent=2)


def _schema() -> dict[str, Any]:
    from reach_routing.fleet.file_schema import file_schema
    from reach_tasks.fleet.changing import FleetFile

    return file_schema(FleetFile)
