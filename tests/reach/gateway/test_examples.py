"""The Node.js example, and the files that the page on agents tells people to write."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from reach import submit_task
from reach.local.listening import free_port, is_open
from reach.testing import eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.reports import overview

ROOT = Path(__file__).parents[3]
NODE_AGENT = ROOT / "examples/node/agent.mjs"


@pytest.fixture(scope="module")
def stack(bare):
    pages = "".join((ROOT / "docs/guides" / page).read_text() for page in ("agents.md", "http-agents.md"))
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", pages, re.S):
        (bare.folder / name).write_text(code)
    port = free_port()
    bare.run([sys.executable, "-m", "uvicorn", "service:app", "--port", str(port)], "service")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEATHER_URL", f"http://127.0.0.1:{port}")
        bare.python_agent("wrapper:Weather", concurrency=1, cwd=bare.folder)
    eventually(lambda: is_open(port), 60)
    return bare


def run(capability, city):
    return submit_task.delay(capability, {"city": city}).get(timeout=60, propagate=False)


def test_a_fastapi_service_that_knows_nothing_of_reach_is_wrapped_as_an_agent(stack):
    assert "reach" not in (stack.folder / "service.py").read_text()
    assert run("weather.query", "北京")["result"] == {"city": "北京", "temperature": 4}
    refused = run("weather.query", "Atlantis")
    assert "no such city" in refused["error"]["message"] and refused["steps"]["main"]["attempts"] == 1


def test_a_users_own_test_passes_with_the_fixture(stack, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # those of our own test tools take seconds to import
    command = [sys.executable, "-m", "pytest", "-q", "test_trips.py", f"--basetemp={stack.folder / 'theirs'}"]
    done = subprocess.run(command, cwd=stack.folder, capture_output=True, text=True, timeout=300)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_the_node_agent_is_short_and_has_no_dependencies():
    source = NODE_AGENT.read_text()
    assert len(source.splitlines()) < 100
    assert {name.partition(":")[0] for name in re.findall(r'from "(.+)";', source)} == {"node"}


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_the_node_agent_registers_stays_online_serves_and_calls(stack):
    def status():
        return next(row["status"] for row in overview.agents(open_ledger()) if row["agent_id"] == "trip-bot")

    stack.gateway()
    token = stack.holder("trip-bot", "agent", offers=["trip.*"], may_call=["weather.query"]).token
    node = stack.run(["env", f"REACH_TOKEN={token}", "node", str(NODE_AGENT)], "node")
    eventually(lambda: "is ready" in stack.log_of(node), 60)
    without_heartbeats_offline_at = time.monotonic() + 3.1
    stack.workers("trip-bot")

    task = run("trip.advise", "Tromsø")
    assert task["result"] == {"advice": "Pack a coat for Tromsø."}
    traced = [row["name"] for row in open_ledger().search.all(Filter()) if row["trace_id"] == task["trace_id"]]
    assert sorted(traced) == ["trip.advise", "weather.query"]
    assert "no such city" in run("trip.advise", "Atlantis")["error"]["message"]
    [card] = [card for card in stack.admin.get("/v1/fleet").json()["agents"] if card["agent_id"] == "trip-bot"]
    assert stack.stranger.post(card["endpoint"], json={"params": {"city": "Oslo"}}).status_code == 401
    eventually(lambda: time.monotonic() > without_heartbeats_offline_at and status() == "idle")
