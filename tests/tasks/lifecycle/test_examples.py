"""Each example runs by the commands in its README, on the agents that its `reach up` names."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from reach.testing import eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.lifecycle import handovers, reading
from reach_tasks.reports.schedules import schedules
from tests.reach.cli.inline import reach

EXAMPLES = Path(__file__).parents[3] / "examples"


def first_task():
    return min(open_ledger().search.all(Filter()), key=lambda row: row["created_at"])["task_id"]


PLACEHOLDERS = {
    "ID": lambda: eventually(lambda: handovers.page(open_ledger(), 1)[0])[0]["handover_id"],
    "TASK": first_task,
}


@pytest.fixture
def follow(stack, tmp_path, monkeypatch):
    def up(targets):
        for target in targets:
            stack.python_agent(target, concurrency=2)
        if Path("reach.yaml").exists():
            reach("apply")

    def run(line):
        command, _, file = line.partition("#")[0].partition(" < ")
        program, *words = shlex.split(command)
        if program == "touch":
            Path(*words).touch()
        elif words[0] == "up":
            up(words[1:])
        else:
            if words[0] == "answer":
                stack.wait(first_task(), "NEED_INPUT")
            words = [PLACEHOLDERS[word]() if word in PLACEHOLDERS else word for word in words]
            reach(*words, stdin=file and Path(file.strip()).read_text(), status=int(line.endswith("# fails")))

    def follow(name):
        """The tasks that the README submits, once they have ended."""
        monkeypatch.chdir(
            shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns(".*", "mended"))
        )
        for block in re.findall(r"```sh\n(.*?)```", Path("README.md").read_text(), re.S):
            for line in block.splitlines():
                run(line)
        rows = sorted(open_ledger().search.all(Filter()), key=lambda row: row["created_at"])
        return [stack.wait(row["task_id"]) for row in rows]

    return follow


def started(task):
    return [
        (each["step_id"], each["agent_id"])
        for each in reading.events(open_ledger(), task["task_id"])
        if each["type"] == "started"
    ]


def test_quotes(follow):
    eight, ten = follow("quotes")
    assert (eight["result"]["supplier"], eight["result"]["compared"], len(eight["warnings"])) == ("harbor", 8, 2)
    assert (ten["result"]["supplier"], ten["result"]["compared"], ten["warnings"]) == ("cobalt", 10, [])
    assert len(started(ten)) == len(started(eight)) + 2


def test_refund(follow):
    edited, unknown = follow("refund")
    assert edited["result"] == {"sent": "We have refunded 45.00 for order A-12."}
    assert unknown["result"] == {"sent": "We have refunded 12.00 for order A-13."}
    assert unknown["steps"]["pay"]["attempts"] == 1
    reasons = [
        each["reason"] for each in reading.events(open_ledger(), unknown["task_id"]) if each["type"] == "handed_over"
    ]
    assert reasons == ["approval", "outcome_unknown"]


def test_review(follow):
    plain, mended = follow("review")
    assert plain["result"] == "An invoice for 420 EUR, at low risk."
    assert mended["result"] == "An invoice for 90 EUR, at high risk."
    later = [(name, "backoffice") for name in ("risk_check", "data_extract", "data_extract", "summary")]
    assert started(mended) == [("risk_check", "risk-v2"), *later]


def test_support(follow):
    chat, payment = follow("support")
    assert chat["result"] == "Sorry that it broke. We have refunded 49.99 for order A-12."
    assert started(chat) == [("main", "triage"), ("main", "refunds"), ("main", "refunds")]
    assert started(payment) == [("pay", "refunds")]


def test_research(follow):
    report = follow("research")[0]
    assert (report["result"]["score"], report["steps"]["report"]["rounds"]) == (10, 3)
    assert [row["runs"] for row in schedules(open_ledger())] == ["research"]
