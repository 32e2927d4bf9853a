"""The manual is true: its first pages run as written, and its commands, code, settings and links exist."""

import ast
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import typer
from dotenv import dotenv_values

from reach.cli import app
from reach.local.supervisor import spawn
from reach.testing import eventually
from reach_routing.fleets import changes
from reach_routing.fleets.cards import Card
from reach_routing.fleets.checks import check_card
from reach_routing.fleets.fleet import Fleet
from reach_routing.fleets.source import Source
from reach_routing.limits import Limits
from reach_tasks.operating.changing import FleetFile
from reach_tasks.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *(page for top in ("docs", "examples", "deploy") for page in sorted((ROOT / top).rglob("*.md"))),
]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)
#: Other tests are these commands.
RUN_ELSEWHERE = ("uv run reach demo", "uv run pytest")
#: YAML in the manual that is for another program has one of these keys at its top.
FOREIGN_KEYS = {"apiVersion", "services", "scrape_configs", "groups"}
CLI = typer.main.get_command(app)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    return [textwrap.dedent(block[2]) for block in FENCE.finditer(page.read_text()) if block[1] in languages]


class Reader:
    """Does what a page says: saves its files, keeps its servers running, and runs the rest."""

    def __init__(self, folder):
        self.folder, self.servers, self.saw = folder, [], ""
        self.env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def follow(self, page):
        text, position = page.read_text(), 0
        for block in FENCE.finditer(text):
            name = re.search(r"Save this as `(.+?)`", text[position : block.start()])
            language, code, position = block[1], block[2], block.end()
            if name:
                (self.folder / name[1]).write_text(code)
            else:
                getattr(self, language)(code)

    def python(self, code):
        self.run([sys.executable, "-c", code])

    def sh(self, code):
        # `uv run` would only pick the environment that this test is in already.
        lines = [line.removeprefix("uv run ") for line in code.splitlines() if not line.startswith(RUN_ELSEWHERE)]
        if lines and lines[0].startswith(("reach up", "reach worker")):
            self.serve(lines.pop(0))
        self.run(["bash", "-ec", "\n".join(lines)])

    def console(self, code):
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", code, re.M):
            assert self.run(["bash", "-c", command], status=int(expected.startswith("Error"))) == expected

    def run(self, command, status=0):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stdout
        self.saw += done.stdout
        return done.stdout

    def serve(self, line):
        log = self.folder / f"{len(self.servers)}.log"
        self.servers.append(server := spawn(["bash", "-c", f"exec {line}"], log, self.env, self.folder))
        eventually(lambda: re.search("Reach is up|ready", log.read_text()) or server.poll() is not None, 120)
        assert server.poll() is None, log.read_text()


@pytest.fixture
def reader(tmp_path):
    yield (reader := Reader(tmp_path))
    for server in reversed(reader.servers):
        server.send_signal(signal.SIGTERM)
        server.wait(60)


def test_the_readme(reader):
    reader.follow(ROOT / "README.md")
    assert "SUCCEEDED by weather-bot" in reader.saw
    assert "{'city': '北京', 'temperature': 21} weather-bot" in reader.saw

    # Other pages' clients, which expect the README's agent.
    local = dotenv_values(reader.folder / ".reach/env")
    token = json.loads(reader.run(["reach", "token", "create", "assistant", "--role", "producer", "--json"]))["token"]
    reader.env["TOKEN"] = token
    for page, language, index, shown in (
        ("reference", "python", 0, "SUCCEEDED"),
        ("gateway", "sh", 0, '"temperature": 21'),
        ("gateway", "python", 0, "'temperature': 21"),
        ("interop", "python", 0, "'temperature': 21"),
        ("interop", "python", 1, "TASK_STATE_COMPLETED"),
    ):
        reader.saw, code = "", blocks(ROOT / "docs" / f"{page}.md", language)[index]
        getattr(reader, language)(code.replace("http://127.0.0.1:8787", local["REACH_PUBLIC_URL"]))
        assert shown in reader.saw, code


def test_the_tutorial(reader):
    reader.follow(ROOT / "docs" / "tutorial.md")
    for shown in (
        "weather.query would go to weather-v2",
        "main +weather-v2 +3 .*retryable.*\nmain +weather-v1 +4 .*success",
        "approval +warn",
        "Resumed",
    ):
        assert re.search(shown, reader.saw), reader.saw


@each_page
def test_fleet_files_and_cards_parse(page):
    for code in blocks(page, "yaml"):
        data = Source(page.name, code.encode(), Limits()).data
        if "agent_id" in data:
            check_card(Card.read(data))
        elif FOREIGN_KEYS.isdisjoint(data):
            fleet = FleetFile.read(data).sections()
            if fleet.agents:  # a part that names agents from elsewhere can only be checked for its shape
                changes.apply(Fleet(), fleet, Limits())


def command_lines(page):
    """The words after each `reach`, in shell blocks and in running text."""
    spans = re.findall(r"`([^`]+)`", FENCE.sub("", page.read_text()))
    code = "\n".join([*blocks(page, "sh", "console"), *(" ".join(span.split()) for span in spans)])
    return re.findall(r"(?<!-A )(?<!-n )(?<!generic )(?<![^\s(])reach ([^\n|)#<]+)", code)


def check_command(line):
    command = CLI
    words = [word.strip("[]") for word in shlex.split(line)]
    while hasattr(command, "commands") and words and words[0].islower() and not words[0].startswith("-"):
        assert words[0] in command.commands, f"reach {line}"
        command = command.commands[words.pop(0)]
    options = {"--help", *(name for param in command.params for name in param.opts)}
    assert {word for word in words if word.startswith("--")} <= options, f"reach {line}"


@each_page
def test_commands_and_their_options_exist(page):
    for line in command_lines(page):
        check_command(line)


@pytest.mark.parametrize("line", ["sumbit x", "handover approve ID", "submit x --param {}"])
def test_a_wrong_command_would_be_noticed(line, tmp_path):
    (page := tmp_path / "page.md").write_text(f"Run `reach {line}`.\n```sh\nuv run reach {line}\n```\n")
    assert command_lines(page) == [line, line]
    with pytest.raises(AssertionError):
        check_command(line)


def test_the_reference_names_every_command():
    table = (ROOT / "docs/reference.md").read_text().partition("## Commands")[2].partition("\n## ")[0]
    assert set(CLI.commands) <= set(re.findall(r"`([a-z-]+)", table))


@each_page
def test_python_compiles_and_its_imports_from_reach_resolve(page):
    for code in blocks(page, "python"):
        compile(code, str(page), "exec")
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("reach"):
                exec(ast.unparse(node), {})


def test_the_reference_has_every_setting_and_no_page_names_another():
    def named(text):
        return set(re.findall(r"\bREACH_(?!AGENT_)[A-Z_]*[A-Z]\b", text))

    settings = {f"REACH_{name.upper()}" for name in Settings.model_fields}
    assert named((ROOT / "docs/reference.md").read_text()) == settings
    of_compose = named((ROOT / "deploy/compose.yaml").read_text())
    assert named("\n".join(page.read_text() for page in PAGES)) <= settings | of_compose


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)\s:]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", target.read_text()), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link
