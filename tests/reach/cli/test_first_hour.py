"""`reach init`, `reach up --reload`, the fleet file's schema, and ids by prefix."""

import json
import re
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from reach import ReachError, submit_task
from reach.cli import task_ids
from reach.local.listening import free_port, is_open
from reach.local.supervisor import reach, spawn
from reach.testing import eventually
from reach_routing.common.errors import Mistake
from reach_routing.fleet.file_schema import file_schema
from reach_tasks.fleet.changing import FleetFile
from reach_tasks.ledger import search

ROOT = Path(__file__).parents[3]
SHORT_FORMS = """
agents:
  - {agent_id: a, display_name: A, version: 2, protocol: HTTP, endpoint: "http://a.test", capabilities: x.y}
  - {agent_id: b, endpoint: "http://b.test", headers: {X-A: b},
     capabilities: [{name: x.y, params: {n: number}}], timeout_ms: }
routes:
  - {intent: x.y, targets: a, fallback: b, when: true}
  - {capability: x.y, targets: [a, b]}
workflows:
  w: {steps: [{id: s, intent: x.y, on_fail: {action: need_handover}}]}
"""


def test_a_new_project_passes_its_test_and_overwrites_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # those of our own test tools take seconds to import
    cli("init", "shop")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path / "shop", capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
    (tmp_path / "reach.yaml").write_text("mine")
    assert "reach.yaml exists" in cli("init", status=1).stderr
    assert (tmp_path / "reach.yaml").read_text() == "mine" and not (tmp_path / "agents.py").exists()


def test_a_new_project_runs_on_the_ports_given_and_follows_edits(cli, tmp_path):
    def edit(name, old, new):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))

    def greeting(name="hello"):
        return cli.json("submit", name, "--params", '{"name": "Ada"}', "--wait")["result"]["text"]

    def has_said(text, times=1):
        return eventually(lambda: " ".join(log.read_text().split()).count(text) >= times, 90)

    cli("init")
    assert "module:AgentClass" in cli("deploy", "compose", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--flower-port" in cli("up", "--flower-port", taken.getsockname()[1], status=1).stderr
    log, ports = tmp_path / "up.log", (free_port(), free_port())
    words = ("agents:Greeter", "-c", 1, "--reload", "--port", ports[0], "--flower-port", ports[1])
    up = spawn(reach("up", *words), log, cwd=tmp_path)
    try:
        has_said("Ctrl-C stops it")
        assert all(map(is_open, ports)) and greeting() == "Hello, Ada!"
        edit("agents.py", "Hello", 'Howdy" "" + (')
        has_said("Not reloaded: cannot import agents: SyntaxError")
        assert greeting() == "Hello, Ada!"
        edit("agents.py", 'Howdy" "" + (', "Howdy")
        has_said("Reloaded agents.py")
        eventually(lambda: greeting() == "Howdy, Ada!")
        edit("reach.yaml", "hello:", "hi:")
        has_said("Reloaded reach.yaml")
        assert greeting("hi") == "Howdy, Ada!"
    finally:
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0, log.read_text()


def test_the_published_schema_is_todays(cli):
    published = json.loads((ROOT / "docs/reference/reach.schema.json").read_text())
    assert published == cli.json("schema"), "run: reach schema > docs/reference/reach.schema.json"


def test_the_schema_takes_the_fleet_files_that_reach_does():
    validator = jsonschema_rs.validator_for(file_schema(FleetFile))
    texts = [
        SHORT_FORMS,
        *(path.read_text() for path in [*ROOT.glob("examples/*/reach.yaml"), ROOT / "deploy/reach.yaml"]),
    ]
    for page in ROOT.glob("docs/*/*.md"):
        texts += re.findall(r"```yaml\n(# reach\.yaml.*?)```", page.read_text(), re.S)
    assert len(texts) > 10 and FleetFile.read(YAML(typ="safe").load(SHORT_FORMS.replace("version: 2", "version: v2")))
    for text in texts:
        assert [error.message for error in validator.iter_errors(YAML(typ="safe").load(text))] == []
    for mistaken in (
        {"agent": []},
        {"agents": [{"agent_id": "a", "timeout": 1}]},
        {"routes": [{"targets": "a"}]},
        {"retry_policy": {"max_retries": -1}},
    ):
        assert not validator.is_valid(mistaken)
        with pytest.raises(Mistake):
            FleetFile.read(mistaken)


def test_a_task_goes_by_a_prefix_that_no_other_has(stack, cli, monkeypatch):
    stack.agent("bot", "echo")
    stack.apply()
    first, second = (str(uuid.UUID(start.ljust(32, "0"))) for start in ("abcd1", "abcd2"))
    for task_id in (first, second, "order-12", "order-123", "refund-45"):
        submit_task.apply_async(("echo", {}), task_id=task_id)
    assert "ambiguous" in cli("cancel", "abcd", status=1).stderr
    assert cli.json("cancel", "abcd1")["task_id"] == first
    assert second in cli("delete", "abcd", status=1).stderr
    assert cli.json("status", "abcd2")["status"] != "TERMINATED"
    assert task_ids._to_change("order-12") == "order-12" and task_ids._to_read("refund-4") == "refund-45"
    with pytest.raises(ReachError, match="if you mean refund-45"):
        task_ids._to_change("refund-4")

    monkeypatch.setattr(search, "_PAGE_IDS", 3)
    assert task_ids._to_change("abcd2") == second
    monkeypatch.setattr(search, "_ID_PAGES", 1)
    with pytest.raises(ReachError, match="too many to search"):
        task_ids._to_change("abcd1")
