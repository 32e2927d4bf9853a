"""A payment is repeated only on proof that it did not happen, or on a person's word."""

from pathlib import Path

import pytest

from reach import Agent, ReachError, Retryable, get_task, tool
from reach.local.listening import free_port
from reach.testing import Answer, eventually
from reach_routing.fleets.cards import Card
from reach_tasks import decisions, managing
from reach_tasks.operating import changing
from tests.cli.inline import reach, reach_json
from tests.workflows.rig import ASKS, HANGS, REFUSES, STUMBLES, step

ROUTE = {"capability": "pay", "targets": ["main"], "fallback": ["spare"]}


def pay(**fields):
    return step("pay", capability="pay", **fields)


def assert_left_to_a_person(rig, task_id):
    row = rig.handover()
    assert (row["reason"], row["expires_at"], get_task(task_id)["status"]) == ("outcome_unknown", None, "NEED_HANDOVER")
    assert reach_json("retry", "--failed") == []
    reach("retry", task_id, status=1)
    reach("handover", "complete", row["handover_id"], "--result", '"paid"')
    task = rig.end(task_id)
    assert (task["steps"]["pay"]["result"], rig.counts["pay"], rig.spare.calls) == ("paid", 1, [])
    return task


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(HANGS, id="timeout"),
        pytest.param(Answer(hang_up=True), id="dropped"),
        pytest.param(Answer(status=202), id="deferred and never answered"),
        pytest.param(STUMBLES, id="503"),
        pytest.param(Answer(status=501), id="501"),
        pytest.param(Answer(status=302), id="redirect"),
        pytest.param(Answer(body=b'{"result": '), id="not JSON"),
        pytest.param(Answer(body={"status": "maybe"}), id="unknown status"),
        pytest.param(Answer(body={"status": "success"}), id="no result"),
        pytest.param(Answer("x" * 2**21), id="too large"),
    ],
)
def test_an_unknown_outcome_gets_no_retry_fallback_rule_or_expiry(rig, answer):
    timeout = {"timeout_ms": 1000} if answer is HANGS or answer.status == 202 else {}
    rig.stack.apply(routes=[ROUTE | timeout], handover={"expires_ms": 1})
    rig.script(pay=answer)
    task_id = rig.submit(pay(on_fail=[{"fallback_agent": "spare"}], optional=True), step("ship", "pay"))
    assert (assert_left_to_a_person(rig, task_id)["status"], rig.counts["ship"]) == ("SUCCEEDED", 1)


@pytest.mark.parametrize(
    ("answer", "calls"),
    [
        (Answer(status=422), 1),
        (Answer(status=404), 1),
        (Answer(status=429, headers={"Retry-After": "0"}), 2),
        (Answer(body={"status": "failed_retryable"}), 2),
        (REFUSES, 1),
    ],
)
def test_proof_that_it_did_not_happen_allows_a_retry_and_a_fallback(rig, answer, calls):
    rig.stack.apply(routes=[ROUTE])
    rig.script(pay=answer)
    assert (rig.run(pay())["agent_id"], len(rig.main.calls), len(rig.spare.calls)) == ("spare", calls, 1)


def test_a_refused_connection_is_such_proof(rig):
    card = {"agent_id": "main", "endpoint": f"http://127.0.0.1:{free_port()}/", "capabilities": ["pay"], "priority": 1}
    changing.register(Card.read(card), "the test")
    assert ((task := rig.run(pay()))["agent_id"], task["steps"]["pay"]["attempts"]) == ("spare", 3)


def test_a_person_can_send_it_again_with_the_same_key(rig):
    rig.main.answers(STUMBLES, "paid")
    task_id = rig.submit(pay())
    decisions.resume(rig.handover()["handover_id"], {}, "ann")
    assert rig.end(task_id)["result"] == "paid"
    assert len({call["idempotency_key"] for call in rig.main.calls}) == 1


def test_a_cancel_in_mid_attempt(rig):
    rig.script(pay=HANGS)
    task_id = rig.submit(pay(), step("ship", "pay"))
    eventually(lambda: rig.main.calls)
    assert "a person must settle it" in reach("cancel", task_id).stdout
    with pytest.raises(ReachError, match="nothing more starts"):
        decisions.resume(rig.handover()["handover_id"], {}, "ann")
    assert (assert_left_to_a_person(rig, task_id)["status"], rig.counts["ship"]) == ("TERMINATED", 0)


def test_a_deadline_in_mid_attempt_and_then_a_retry_of_the_rest(rig):
    rig.script(pay=HANGS)
    task_id = rig.submit(pay(), step("ship", "pay"), deadline_ms=2000)
    assert assert_left_to_a_person(rig, task_id)["error"]["code"] == "deadline_exceeded"
    managing.retry(task_id, "ann")
    assert (rig.end(task_id)["status"], rig.counts) == ("SUCCEEDED", {"pay": 1, "ship": 1})


def test_rejecting_another_step_leaves_an_unknown_outcome_in_the_inbox(rig):
    rig.script(pay=STUMBLES)
    task_id = rig.submit(pay(), step("other", approval=True))
    decisions.reject(rig.inbox(2)["other"]["handover_id"], None, "ann")
    assert assert_left_to_a_person(rig, task_id)["status"] == "TERMINATED"


@pytest.mark.parametrize(
    ("answer", "fields"),
    [
        ("odd", {"require": "result == 'paid'"}),
        ("odd", {"require": "result == 'paid'", "on_fail": [{"action": "NEED_HANDOVER"}]}),
        (ASKS, {}),
    ],
)
def test_a_retry_of_a_failed_step_whose_call_may_have_gone_through_asks_a_person(rig, answer, fields):
    rig.script(pay=answer)
    task = rig.run(pay(**fields), deadline_ms=2000)
    assert [row["task_id"] for row in reach_json("retry", "--failed")] == [task["task_id"]]
    assert_left_to_a_person(rig, task["task_id"])


class Till(Agent):
    name = "till"

    @tool(at_most_once=True)
    def charge(self, how: str) -> str:
        raise Retryable("closed") if how == "declines" else OSError("the bank hung up")


def test_an_exception_in_a_python_tool_is_no_proof_and_retryable_is(rig):
    worker = rig.stack.python_agent("tests.workflows.test_at_most_once:Till", cwd=Path(__file__).parents[2])
    declined = rig.run(capability="charge", params={"how": "declines"})
    assert (declined["status"], declined["steps"]["main"]["attempts"]) == ("FAILED", 2)
    raised = rig.submit(capability="charge", params={"how": "raises"})
    assert (rig.handover()["reason"], get_task(raised)["steps"]["main"]["attempts"]) == ("outcome_unknown", 1)
    rig.stack.kill(worker)


def test_a_worker_that_dies_in_mid_attempt(rig):
    rig.script(pay=HANGS)
    task_id = rig.submit(pay())
    eventually(lambda: rig.main.calls)
    rig.stack.kill(rig.workers[0])
    rig.workers[:1] = rig.stack.workers("main")
    assert_left_to_a_person(rig, task_id)
