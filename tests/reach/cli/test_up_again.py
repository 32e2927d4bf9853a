"""`reach up` in a folder where it has run before, and what it then says."""

import signal
from contextlib import contextmanager

import pytest
from dotenv import dotenv_values

from reach.local.supervisor import reach, spawn
from reach.testing import eventually

AGENT = """
from reach import Agent, tool

class Bot(Agent):
    name = "{agent_id}"

    @tool(name="{capability}", exclusive=True)
    def answer(self) -> str:
        return "{agent_id} did {capability}"
"""


@pytest.fixture
def up(tmp_path):
    @contextmanager
    def running(*words, until="Ctrl-C stops it"):
        """Gives what it has said by then."""
        (log := tmp_path / "up.log").write_text("")
        process = spawn(reach("up", *words, "--concurrency", 1), log, cwd=tmp_path)
        try:
            eventually(lambda: until in log.read_text() or process.poll() is not None, 120)
            assert process.poll() is None, log.read_text()
            yield " ".join(log.read_text().split())
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(60)

    return running


def test_what_is_stored_never_keeps_it_from_starting(up, cli, tmp_path):
    def write(agent_id, capability):
        (tmp_path / "bots.py").write_text(AGENT.format(agent_id=agent_id, capability=capability))
        (tmp_path / "reach.yaml").write_text(f"routes: [{{capability: {capability}, targets: [{agent_id}]}}]")

    write("first", "old")
    with up("bots:Bot"):
        exported = cli("export").stdout

    write("first", "renamed")
    (tmp_path / "exported.yaml").write_text(exported)
    for command in ("validate", "up"):
        assert "no agent offers old" in cli(command, "bots:Bot", "--file", "exported.yaml", status=2).stderr
        assert "both named first" in cli(command, "bots:Bot", "bots.py:Bot", status=2).stderr
    with up("bots:Bot") as said:
        assert "refuses" not in said
        assert cli.json("submit", "renamed", "--wait")["result"] == "first did renamed"

    with up("--file", "exported.yaml", until="Starting") as said:
        assert "refuses exported.yaml: stale_revision" in said
        assert [each["name"] for each in cli.json("capabilities")] == ["renamed"]

    write("second", "renamed")
    with up("bots:Bot", until="Starting") as said:
        assert "renamed is exclusive, and first offers it too" in said
        (tmp_path / "none.yaml").write_text("routes: []")
        cli("apply", "--file", "none.yaml")
        cli("unregister", "first")
        eventually(lambda: cli.json("list"), 60)
        assert cli.json("submit", "renamed", "--wait")["result"] == "second did renamed"

    (tmp_path / "reach.yaml").write_text("routes: [{capability: renamed, targets: [nobody]}]")
    assert "reach.yaml, line 1" in cli("up", "bots:Bot", status=2).stderr


def test_it_knows_its_own_settings_from_the_users(up, cli, tmp_path, monkeypatch):
    with up() as said:
        assert "find it by themselves" in said and "that you have set" not in said
    remembered = dotenv_values(tmp_path / ".reach" / "env")
    for name, value in remembered.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("REACH_ADMIN_TOKEN", "short")
    assert "at least 16 characters" in cli("up", status=2).stderr

    monkeypatch.setenv("REACH_ADMIN_TOKEN", "a token of the user's own")
    with up() as said:
        assert "find it by themselves" in said and "except for the REACH_ADMIN_TOKEN that you have set" in said
    assert dotenv_values(tmp_path / ".reach" / "env")["REACH_REDIS_URL"] == remembered["REACH_REDIS_URL"]


def test_it_says_when_other_shells_will_not_find_its_redis(up, stack):
    with up() as said:
        assert "need the same REACH_REDIS_URL" in said
