"""Schedules, fired by real workers."""

import time

import pytest

from reach.testing import Answer, eventually
from reach_tasks.fleet import changing
from reach_tasks.ledger.filters import Filter
from reach_tasks.lifecycle import managing
from reach_tasks.reports.schedules import schedules
from reach_tasks.worker.scheduler import fire_due


def tasks(stack):
    return list(stack.ledger.search.all(Filter()))


def test_each_run_fires_once_among_several_workers(stack):
    agent = stack.agent("a", "x")
    stack.apply()
    stack.workers("a", "a", "a")
    began = time.monotonic()
    stack.apply(schedules={"poll": {"every_ms": 300, "capability": "x", "params": {"n": 1}, "overlap": "allow"}})
    eventually(lambda: len(agent.calls) >= 5)
    stack.apply(schedules={})
    assert len(tasks(stack)) <= (time.monotonic() - began) / 0.3
    assert agent.calls[0]["params"] == {"n": 1}
    assert stack.ledger.schedules.all() == {}


def test_an_unfinished_run_holds_up_the_next(stack, cli):
    agent = stack.agent("a", "x", Answer(after_s=60), {})
    stack.start(schedules={"poll": {"every_ms": 200, "capability": "x"}})
    eventually(lambda: agent.calls and schedules(stack.ledger)[0]["skipped"] >= 2)
    [row], [call] = cli.json("schedules"), agent.calls
    assert (row["name"], row["last_task_id"]) == ("poll", call["task_id"])
    assert "poll" in cli("schedules").stdout
    [finding] = [each for each in cli.json("doctor") if each["subject"] == "schedule poll"]
    assert call["task_id"] in finding["cause"]
    managing.cancel(stack.ledger, call["task_id"], "test")
    eventually(lambda: len(agent.calls) >= 3)


def test_only_the_latest_missed_run_fires_and_a_kill_loses_none(stack):
    stack.agent("a", "x")
    hourly = {"hourly": {"every_ms": 3_600_000, "capability": "x", "overlap": "allow"}}
    stack.apply(schedules=hourly)
    ledger = stack.ledger

    def record(**changes):
        ledger.schedules.update(ledger.schedules.all()["hourly"], **changes)
        for _ in range(3):
            fire_due(ledger)

    due = schedules(ledger)[0]["next_at"]
    stack.apply(schedules={"hourly": hourly["hourly"] | {"params": {"edited": True}}})
    record(after=due - 10 * 3_600_000)
    assert (len(tasks(stack)), schedules(ledger)[0]["next_at"]) == (1, due)
    record(last_task_id="decided-and-not-stored", firing_since=1)
    assert tasks(stack)[0]["task_id"] == "decided-and-not-stored" and len(tasks(stack)) == 2


def test_a_run_that_is_refused_is_a_failed_task(stack):
    stack.agent("a", "x")
    stack.apply(schedules={"poll": {"every_ms": 100, "capability": "x"}})
    changing.unregister(stack.ledger, "a", "test")
    eventually(lambda: fire_due(stack.ledger) is not None and tasks(stack))
    assert stack.wait(schedules(stack.ledger)[0]["last_task_id"])["error"]["code"] == "capability_not_found"


FILE = """\
agents:
  - {agent_id: a, endpoint: "http://127.0.0.1:9/", capabilities: [{name: x, params: {n: integer}}]}
schedules:
  nightly:
    capability: x
    cron: "0 2 * * *"
    timezone: Europe/Oslo
    params: {n: 1}
"""


@pytest.mark.parametrize(
    ("good", "bad", "line", "cause"),
    [
        ("0 2 * * *", "0 25 * * *", 6, "bad hour"),
        ('"0 2 * * *"', "*/5 * * * *", 6, "needs quotes"),
        ("Europe/Oslo", "Europe/Olso", 7, "did you mean Europe/Oslo"),
        ("capability: x", "workflow: x", 5, "no workflow x"),
        ("{n: 1}", "{n: one}", 8, "params.n"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_line(stack, cli, good, bad, line, cause):
    (cli.folder / "reach.yaml").write_text(FILE.replace(good, bad))
    said = " ".join(cli("apply", status=2).stderr.split())
    assert f"reach.yaml, line {line}:" in said and cause in said
