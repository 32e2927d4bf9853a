"""Copies, on real workers: what they are sent, what they may not do, and when they are dropped."""

from pathlib import Path

import pytest

from reach import File, ReachError, submit_task
from reach.testing import Answer, eventually
from reach_routing.rollouts.rollouts import Proposal
from reach_tasks.comparing import pairs, stored
from reach_tasks.fleet import rolling_out
from reach_tasks.ledger.filters import Filter
from reach_tasks.lifecycle import managing


def run(params, **options):
    return submit_task.delay("x.y", params, **options).get(timeout=60, propagate=False)


def compare(stack, capability="x.y", judge=None):
    return stored.compare(stack.ledger, capability, "new", judge, Filter(), 200, lambda *_: None)


def test_a_copy_is_confined_through_its_calls_and_erased_with_its_task(stack, tmp_path):
    stack.configure(files_url=tmp_path / "files")
    stack.agent("old", "x.y", "real")
    pay = stack.agent("pay", {"name": "x.pay", "at_most_once": True})
    helper = stack.agent("helper", "x.help", Answer(body={"result": "helped", "usage": {"cost_usd": 0.5}}))
    listener = stack.agent("listener", "x.listen", protocol="envelope", subscribes=["x.*"])
    stack.apply()
    stack.workers("old", "pay", "helper")
    stack.python_agent("candidate_agent:Candidate", cwd=Path(__file__).parent)
    deeds = ["pay", "call", "forward", "ask", "sleep", "hand over", "publish"]
    tasks = {does: run({"does": does}, tenant="acme", session_id="s") for does in deeds}
    tasks["read"] = run({"does": "read", "file": File.upload(b"text", name="a.txt")})
    assert {task["agent_id"] for task in tasks.values()} == {"old"}

    report = compare(stack)
    copies = {pair["params"]["does"]: pair["candidate"] for pair in report["pairs"]}
    assert {does: copy["outcome"] for does, copy in copies.items() if copy["error"]} == {
        **dict.fromkeys(["pay", "forward", "sleep"], "error"),
        **dict.fromkeys(["ask", "hand over"], "handover"),
    }
    assert [copies[does]["result"] for does in ("call", "read", "publish")] == [
        "helped",
        "text",
        [True, "acme", None, 1],
    ]
    assert (helper.calls[0]["context"]["shadow"], helper.calls[0]["context"]["session_id"]) == (True, None)
    assert (report["candidate"]["cost_usd"], report["incumbent"]["success_rate"]) == (0.5, 1)
    assert report["without_session"] == len(deeds)
    assert pay.calls == listener.calls == [] and stack.ledger.agents.waiting_steps("listener") == {}
    assert len(list(stack.ledger.search.all(Filter()))) == len(tasks)
    with pytest.raises(ReachError, match="at_most_once"):
        compare(stack, judge="x.pay")

    [copy_id] = stack.ledger.comparisons.copies_of(tasks["read"]["task_id"])
    managing.delete(stack.ledger, tasks["read"]["task_id"])
    assert len(pairs.report(stack.ledger, report["comparison_id"])["pairs"]) == len(deeds)
    assert not [path for path in (tmp_path / "files").rglob("*") if path.is_file() and path.read_bytes() == b"text"]
    with pytest.raises(ReachError, match="task"):
        stack.ledger.tasks.open(copy_id)


def test_failing_copies_leave_the_breaker_alone_and_a_when_route_keeps_its_data(stack):
    stack.agent("old", "x.y", "real")
    failures = Answer(status=500), Answer(hang_up=True)
    new = stack.agent("new", "x.y", *failures, standby=True, circuit_breaker={"failure_threshold": 2})
    private = {"capability": "x.y", "when": "metadata.private", "targets": ["old"]}
    stack.start(routes=[private, {"capability": "x.y", "targets": ["old"]}])
    run({"n": "private"}, metadata={"private": True})
    for n in range(8):
        run({"n": n})
    report = compare(stack)
    assert sorted(call["params"]["n"] for call in new.calls) == list(range(8))
    assert (report["finding"], report["candidate"]["error"], report["dropped"]) == ("worse", 8, 0)
    assert stack.ledger.agents.health(["new"])["new"].outage is None


def test_live_copies_see_the_session_and_are_dropped_rather_than_queued(stack):
    stack.agent("old", "x.y", "real")
    new = stack.agent("new", "x.y", "copy", "copy", Answer("late", after_s=30), quota="shared")
    stack.agent("beside", "x.z", quota="shared")
    stack.apply(quotas={"shared": {"max_concurrency": 4}})
    stack.workers("old", "new")
    rolling_out.start(stack.ledger, Proposal(capability="x.y", candidate="new", shadow=100), "test")

    def comparison():
        return rolling_out.status(stack.ledger, "x.y")["comparison"]

    def has_stopped():
        return comparison()["over"] and not stack.ledger.comparisons.pressure("", "new", []).running

    for count in (1, 2):
        assert run({"n": count}, session_id="s")["agent_id"] == "old"
        eventually(lambda count=count: comparison()["compared"] == count)
    assert [message["content"] for message in new.calls[1]["context"]["messages"]] == ['{"n":1}', "real"]
    assert {run({"n": n})["agent_id"] for n in range(10)} == {"old"}
    eventually(lambda: comparison()["dropped"] == 8 and len(new.calls) == 4)
    rolling_out.abort(stack.ledger, "x.y", "test")
    eventually(has_stopped)

    rolling_out.start(stack.ledger, Proposal(capability="x.y", candidate="new", shadow=100), "test")
    run({"n": "its only copy hangs"})
    eventually(lambda: len(new.calls) == 5)
    rolling_out.abort(stack.ledger, "x.y", "test")
    eventually(has_stopped)
