"""What the manual names exists: its commands, options, modules, settings and links."""

import re
import shlex

import pytest
import typer

from reach.cli import app
from reach_tasks.settings import Settings
from tests.e2e.manual.pages import PAGES, ROOT, blocks, prose, title

CLI = typer.main.get_command(app)

each_page = pytest.mark.parametrize("page", PAGES, ids=title)


def command_lines(page):
    """The words after each `reach`, in shell blocks and in running text."""
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    code = "\n".join([*(block.code for block in blocks(page) if block.language in ("sh", "console")), *spans])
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


@each_page
def test_the_modules_that_measure_exist(page):
    for module in re.findall(r"python -m (tests[\w.]+)", page.read_text()):
        path = ROOT / module.replace(".", "/")
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), module


def test_the_reference_names_every_command():
    table = (ROOT / "docs/reference/commands.md").read_text()
    assert set(CLI.commands) <= set(re.findall(r"`([a-z-]+)", table))


def test_the_reference_has_every_setting_and_no_page_names_another():
    def named(text):
        return set(re.findall(r"\bREACH_(?!AGENT_)[A-Z_]*[A-Z]\b", text))

    settings = {f"REACH_{name.upper()}" for name in Settings.model_fields}
    assert named((ROOT / "docs/reference/settings.md").read_text()) == settings
    of_compose = named((ROOT / "deploy/compose.yaml").read_text())
    assert named("\n".join(page.read_text() for page in PAGES)) <= settings | of_compose


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)\s:]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w/-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {title(page) for page in PAGES if page.parent.parent.name == "docs"}
