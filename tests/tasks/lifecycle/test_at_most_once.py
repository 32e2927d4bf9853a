"""A payment is repeated only on proof that it did not happen, or on a person's word."""

from pathlib import Path

import pytest

from reach import Agent, ReachError, Retryable, get_task, tool
from reach.local.listening import free_port
from reach.testing import Answer, eventually
from reach_routing.model.cards import Card
from reach_tasks.fleet import changing
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.lifecycle import decisions, handovers, managing
from tests.reach.cli.inline import reach, reach_json
from tests.tasks.lifecycle.rig import ASKS, HANGS, REFUSES, STUMBLES, step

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
        (Answer(status=429, headers={"Retry-After": "60"}), 1),
        (Answer(body={"status": "failed_retryable"}), 2),
    ],
)
def test_proof_that_it_did_not_happen_allows_a_retry_and_a_fallback(rig, answer, calls):
    rig.stack.apply(routes=[ROUTE])
    rig.script(pay=answer)
    assert (rig.run(pay())["agent_id"], len(rig.main.calls), len(rig.spare.calls)) == ("spare", calls, 1)


@pytest.mark.parametrize(
    ("answer", "allowed", "agent"),
    [(REFUSES, None, "main"), (REFUSES, True, "spare"), (Answer(status=422), False, "main")],
)
def test_a_no_goes_to_a_fallback_only_if_the_route_says_so_and_then_with_a_warning(rig, answer, allowed, agent):
    rig.stack.apply(routes=[ROUTE | {"fallback_on_refusal": allowed}])
    rig.script(pay=answer)
    task = rig.run(pay())
    assert (task["agent_id"], len(rig.spare.calls)) == (agent, int(agent == "spare"))
    assert any("main said no" in each for each in task["warnings"]) == (agent == "spare")


@pytest.mark.parametrize("answer", [Answer(status=422), Answer(status=404), REFUSES])
def test_after_a_resume_no_answer_proves_that_it_did_not_happen(rig, answer):
    rig.stack.apply(routes=[ROUTE | {"fallback_on_refusal": True}])
    rig.main.answers(STUMBLES, answer)
    rig.submit(pay())
    decisions.resume(open_ledger(), rig.handover()["handover_id"], {}, "ann")
    again = rig.handover()
    assert (again["reason"], again["may_have_happened"], rig.spare.calls) == ("outcome_unknown", True, [])
    assert [call["idempotency_key"] for call in rig.main.calls] == [again["idempotency_key"]] * 2


def test_a_call_that_succeeded_is_repeated_only_when_asked_in_so_many_words(rig):
    rig.main.answers("odd", "paid")
    task_id = rig.submit(pay(require="result == 'paid'", on_fail=[{"action": "NEED_HANDOVER"}]))
    shown = handovers.show(open_ledger(), handover_id := rig.handover()["handover_id"])
    assert (shown["already_happened"], shown["result"]) == (True, "odd")
    assert "already succeeded" in reach("handover", "resume", handover_id, status=1).stderr
    reach("handover", "resume", handover_id, "--repeat")
    assert (rig.end(task_id)["result"], rig.counts["pay"]) == ("paid", 2)


def test_after_a_retry_the_handover_shows_the_key_that_the_agent_got(rig):
    takes_less = {"name": "pay", "params": {"sum": "integer"}}
    changing.register(
        open_ledger(), Card.read({"agent_id": "main", "endpoint": rig.main.url, "capabilities": [takes_less]}), "ann"
    )
    rig.stack.apply(routes=[ROUTE])
    task = rig.run(pay(require="false"), params={"sum": 5, "other": 1})
    managing.retry(open_ledger(), task["task_id"], "ann")
    assert rig.handover()["idempotency_key"] == rig.main.calls[0]["idempotency_key"]


def test_a_cancelled_fan_out_counts_the_payments_that_a_person_settles(rig):
    rig.script(pay=lambda call: "paid" if call["params"]["item"] == 0 else STUMBLES)
    task_id = rig.submit(pay(for_each="params.all"), params={"all": [0, 1, 2, 3]})
    *paid, unpaid = rig.inbox(3).values()
    eventually(lambda: get_task(task_id)["steps"]["pay"]["progress"]["succeeded"])
    managing.cancel(open_ledger(), task_id, "ann")
    for row in paid:
        decisions.complete(open_ledger(), row["handover_id"], "paid", "ann")
    decisions.reject(open_ledger(), unpaid["handover_id"], None, "ann")
    task = rig.end(task_id)
    assert (task["status"], task["steps"]["pay"]["progress"]["succeeded"]) == ("TERMINATED", 3)


def test_a_retried_task_counts_once_among_those_that_ended(rig):
    def ended():
        hours = open_ledger().server.client().execute_command("KEYS", keys.TOTALS + "*")
        kinds = [b"workflow|%b|%b|alone" % (a, b) for a in (b"FAILED", b"SUCCEEDED") for b in (b"troubled", b"smooth")]
        return sum(
            int(n or 0) for hour in hours for n in open_ledger().server.client().execute_command("HMGET", hour, *kinds)
        )

    before = ended()
    rig.main.answers(REFUSES, REFUSES, "paid")
    task_id = rig.run(pay())["task_id"]
    for _ in range(2):
        managing.retry(open_ledger(), task_id, "ann")
        task = rig.end(task_id)
    assert (task["status"], ended() - before) == ("SUCCEEDED", 1)


def test_a_refused_connection_is_such_proof(rig):
    card = {"agent_id": "main", "endpoint": f"http://127.0.0.1:{free_port()}/", "capabilities": ["pay"], "priority": 1}
    changing.register(open_ledger(), Card.read(card), "the test")
    assert ((task := rig.run(pay()))["agent_id"], task["steps"]["pay"]["attempts"]) == ("spare", 3)


def test_a_person_can_send_it_again_with_the_same_key(rig):
    rig.main.answers(STUMBLES, "paid")
    task_id = rig.submit(pay())
    decisions.resume(open_ledger(), rig.handover()["handover_id"], {}, "ann")
    assert rig.end(task_id)["result"] == "paid"
    assert len({call["idempotency_key"] for call in rig.main.calls}) == 1


def test_a_cancel_in_mid_attempt(rig):
    rig.script(pay=HANGS)
    task_id = rig.submit(pay(), step("ship", "pay"))
    eventually(lambda: rig.main.calls)
    assert "a person must settle it" in reach("cancel", task_id).stdout
    with pytest.raises(ReachError, match="nothing more starts"):
        decisions.resume(open_ledger(), rig.handover()["handover_id"], {}, "ann")
    assert (assert_left_to_a_person(rig, task_id)["status"], rig.counts["ship"]) == ("TERMINATED", 0)


def test_a_deadline_in_mid_attempt_and_then_a_retry_of_the_rest(rig):
    rig.script(pay=HANGS)
    task_id = rig.submit(pay(), step("ship", "pay"), deadline_ms=2000)
    assert assert_left_to_a_person(rig, task_id)["error"]["code"] == "deadline_exceeded"
    managing.retry(open_ledger(), task_id, "ann")
    assert (rig.end(task_id)["status"], rig.counts) == ("SUCCEEDED", {"pay": 1, "ship": 1})


def test_rejecting_another_step_leaves_an_unknown_outcome_in_the_inbox(rig):
    rig.script(pay=STUMBLES)
    task_id = rig.submit(pay(), step("other", approval=True))
    decisions.reject(open_ledger(), rig.inbox(2)["other"]["handover_id"], None, "ann")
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
    worker = rig.stack.python_agent("tests.tasks.lifecycle.test_at_most_once:Till", cwd=Path(__file__).parents[3])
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
