"""What each command prints, as text and as JSON, and the status that it exits with."""

import fcntl
import json
import os
import re
import signal
import struct
import subprocess
import termios
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from reach import get_task
from reach.local import supervisor
from reach.testing import Answer, Stack, eventually
from reach_tasks.fleet import changing
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import handovers
from tests.reach.cli.inline import reach, reach_json

CARD = {"agent_id": "extra", "endpoint": "http://127.0.0.1:9/", "capabilities": ["other"]}
FAN = {"steps": [{"id": "each", "capability": "echo", "for_each": "params.ns", "inputs": {"n": "item"}}]}
GATED = {"steps": [{"id": "ask", "capability": "echo", "approval": True}]}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("reach")) as stack:
        stack.agent("bot", ["echo", {"name": "weather.query", "params": {"city": "string"}}])
        stack.start(aliases={"weather.today": "weather.query"}, workflows={"fan": FAN, "gated": GATED})
        yield stack


@pytest.fixture(autouse=True)
def bot(running, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return running.fakes["bot"].answers(lambda call: call["params"])


def saved(name, data):
    Path(name).write_text(data if isinstance(data, str) else json.dumps(data, indent="\t"))
    return name


def test_a_task_from_submit_to_delete(running):
    task_id = reach("submit", "weather.today", "--params", "-", stdin='{"city": "北京"}').stdout.strip()
    running.wait(task_id)
    assert reach_json("status", task_id) == get_task(task_id) | {"params": {"city": "北京"}, "metadata": {}}
    assert re.match(rf'SUCCEEDED by bot in .*{task_id}\n{{\n  "city": "北京"', reach("status", task_id).stdout)
    assert re.search(r"Queue +Work.*\nmain +bot +1 .*█ +success", reach("trace", task_id).stdout)
    assert reach_json("trace", task_id)[-1]["type"] == "task_ended"
    assert reach_json("tasks", "--status", "succeeded", "--agent", "bot", "--since", "2h")[0]["task_id"] == task_id
    assert task_id in reach("tasks").stdout
    assert "task_finished" in reach("cancel", task_id, status=1).stderr
    reach("delete", task_id)
    assert reach_json("status", task_id, status=1)["error"]["code"] == "task_not_found"


def test_wait_exits_with_the_tasks_outcome(bot):
    assert reach_json("submit", "echo", "--params", '{"n": 1}', "--wait")["result"] == {"n": 1}
    bot.answers(Answer(status=422, body={"error": "\x1b[2J[red]no"}))
    assert reach_json("submit", "echo", "--wait", status=1)["error"]["code"] == "agent_failed"
    said = reach("submit", "echo", "--wait", status=1).stdout
    assert r"HTTP 422: \x1b[2J[red]no" in said
    assert "reach retry" in said
    mistyped = [
        {"id": "a", "capability": "echo", "params": {}, "optional": True},
        {"id": "b", "capability": "echo", "depends_on": ["a"], "inputs": {"n": "params.nmber"}},
    ]
    said = reach("submit", "--steps", json.dumps(mistyped), "--wait", status=1).stdout
    assert "expression_failed" in said and "submit again" in said and "reach retry" not in said


def test_cancel_and_delete_an_unfinished_task():
    task_id = reach_json("submit", "--workflow", "gated")["task_id"]
    assert "cancel it first" in reach("delete", task_id, status=1).stderr
    assert reach_json("cancel", task_id)["status"] == "TERMINATED"


def test_looking_at_the_fleet():
    [row] = reach_json("list")
    assert (row["agent_id"], row["workers"], row["queued"], row["breaker"]) == ("bot", 1, 0, "closed")
    assert re.search(r"\nbot +\w+ +1 +0 ", reach("list").stdout)
    assert {row["name"]: row["providers"] for row in reach_json("capabilities")} == {
        "echo": ["bot"],
        "weather.query": ["bot"],
    }
    assert "weather.today" in reach("capabilities").stdout
    assert reach_json("explain", "weather.today", "--params", '{"city": "Oslo"}')["agent_id"] == "bot"
    assert "echo would go to bot" in reach("explain", "echo").stdout
    assert reach("graph", "fan").stdout == reach_json("graph", "fan")["mermaid"] + "\n"
    assert "for each of params.ns" in reach("graph", "fan").stdout


def test_changing_the_fleet():
    before = changing.export(open_ledger())
    assert "is valid: 1 agent," in reach("validate", "--file", saved("fleet.json", {"agents": [CARD]})).stdout
    assert changing.export(open_ledger()) == before
    reach("register", "--file", saved("card.json", CARD))
    saved("reach.yaml", reach("export").stdout)
    assert "Nothing changed" in reach("apply").stdout
    reach("unregister", "extra")
    assert "stale_revision" in reach("apply", status=1).stderr
    assert "lacks them: bot" in reach("apply", "--file", "fleet.json").stdout
    assert reach_json("apply", "--file", saved("fleet.json", {"agents": before["agents"]}), "--prune")["removed"] == [
        "extra"
    ]
    assert changing.export(open_ledger()) | {"revision": 0} == before | {"revision": 0}


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["submit", "ehco"], 1, "capability_not_found: .*did you mean echo"),
        (["submit", "weather.query", "--params", '{"city": 1}'], 1, "invalid_params: .*params.city"),
        (["submit", "echo", "--params", '{"n": NaN}'], 1, "invalid_params: .*params.n"),
        (["submit", "echo", "--priority", "urgent"], 1, "priority"),
        (["submit", ""], 1, "capability: should not be empty"),
        (["submit", "echo\r"], 1, "no line break"),
        (["tasks", "--limit", "9" * 30], 2, "--limit"),
        (["submit", "--workflow", "fna"], 1, "did you mean fan"),
        (["submit", "--steps", "{}"], 1, "invalid_workflow"),
        (["graph", "fna"], 1, "did you mean fan"),
        (["trace", "nothing"], 1, "task_not_found"),
        (["retry", "nothing"], 1, "task_not_found"),
        (["tasks", "--status", "faled"], 1, "did you mean FAILED"),
        (["unregister", "bto"], 1, "did you mean bot"),
        (["handover", "show", "nothing"], 1, "handover_not_found"),
        (["submit"], 2, "give one of"),
        (["submit", "echo", "--params", "{city: Oslo}"], 2, "not JSON"),
        (["submit", "echo", "--params", "[]"], 2, "a JSON object"),
        (["tasks", "--since", "yesterday"], 2, "a span"),
        (["retry"], 2, "give either a task id"),
        (["worker", "bots:Bot", "--agent", "bot"], 2, "a worker of its own"),
        (["apply"], 2, "cannot read reach.yaml"),
        (["apply", "--file", "."], 2, "cannot read"),
        (["apply", "--file", "bad.yaml"], 2, "bad.yaml, line 2: .*did you mean max_retries"),
        (["validate", "--file", "bad.yaml"], 2, "bad.yaml, line 2"),
        (["up", "--file", "bad.yaml"], 2, "bad.yaml, line 2"),
        (["up", "nowhere:Agent"], 2, "nowhere"),
        (["register", "--file", "fleet.json"], 2, "use `reach apply`"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(words, status, said):
    saved("bad.yaml", "retry_policy:\n  max_retrys: 1\n")
    saved("fleet.json", {"agents": [CARD]})
    before = changing.export(open_ledger()), reach_json("tasks")
    done = reach(*words, status=status)
    assert re.search(said, done.stderr), done.stderr
    assert (done.stdout, changing.export(open_ledger()), reach_json("tasks"), Path(".reach").exists()) == (
        "",
        *before,
        False,
    )


def test_with_no_redis_a_command_says_how_to_get_one_and_validate_needs_none(cli, monkeypatch):
    monkeypatch.delenv("REACH_REDIS_URL")
    assert "reach up" in cli("list", status=1).stderr
    assert cli.json("validate", "--file", saved("fleet.json", {"agents": [CARD]}))["valid"]
    ruled = {"steps": [{"id": "a", "capability": "other", "on_fail": [{"fallback_agent": "mine"}]}]}
    for sections, may_be_a_python_agent in [
        ({"workflows": {"fan": FAN}}, True),
        ({"workflows": {"ruled": ruled}}, True),
        ({"routes": [{"capability": "other", "targets": ["mine"]}]}, True),
        ({"routes": [{"capability": "other", "targets": {"extra": 0}}]}, False),
    ]:
        said = cli("validate", "--file", saved("fleet.json", {"agents": [CARD], **sections}), status=2).stderr
        assert ("reach validate module:AgentClass" in said) == may_be_a_python_agent


class Terminal:
    """The real command on a terminal of 80 by 24."""

    def __init__(self, *words):
        self.ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
        self.process = subprocess.Popen(
            supervisor.reach(*words),
            stdout=theirs,
            stderr=theirs,
            env=env,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(theirs)
        self.shown = b""
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(OSError):
            while more := os.read(self.ours, 4096):
                self.shown += more
        os.close(self.ours)

    def shows(self, pattern):
        return eventually(
            lambda: re.search(pattern, re.sub(r"\x1b\[[\d;?]*\w", "", self.shown.decode(errors="ignore")))
        )


def test_wait_draws_a_live_bar_and_ctrl_c_leaves_the_task_running(running, bot):
    gate = threading.Event()
    bot.answers(lambda call: call["params"]["n"] or gate.wait(60))
    terminal = Terminal("submit", "--workflow", "fan", "--params", '{"ns": [1, 0, 2, 3]}', "--wait")
    terminal.shows("each +RUNNING .* █{15}░{5} 3/4")
    terminal.process.send_signal(signal.SIGINT)
    task_id = terminal.shows(r"Task (\S+) goes on")[1]
    assert terminal.process.wait(30) == 130
    gate.set()
    assert running.wait(task_id)["result"] == [1, True, 2, 3]


def test_list_watch_follows_the_fleet():
    terminal = Terminal("list", "--watch")
    try:
        terminal.shows(r"bot +\w+ +1 ")
        reach("pause", "bot")
        terminal.shows("bot +paused")
    finally:
        reach("resume", "bot")
        terminal.process.send_signal(signal.SIGINT)
    assert terminal.process.wait(30) == 130


def test_a_narrow_terminal_keeps_an_id_in_one_piece():
    reach("submit", "--workflow", "gated", "--params", json.dumps({"text": "a few words " * 20}))
    [row], _ = handovers.page(open_ledger(), 1)
    terminal = Terminal("handover", "list")
    terminal.shows(f"{row['handover_id']} +approval +default +ask")
    assert terminal.process.wait(30) == 0


def test_a_list_of_tasks_fits_80_columns():
    task_id = reach("submit", "--workflow", "gated").stdout.strip()
    terminal = Terminal("tasks", "--limit", "1")
    assert len(terminal.shows(f"({task_id} +[A-Z_]+ +gated.*?)\r")[1]) <= 80
    assert terminal.process.wait(30) == 0
