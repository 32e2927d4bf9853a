"""An HTTP agent's `forward` reply, and its `meta`."""

import pytest

from reach.testing import Answer
from reach_tasks.lifecycle import decisions, managing, step_details
from tests.tasks.lifecycle.rig import REFUSES, step


def forward(capability, params=None, **more):
    return Answer(body={"status": "forward", "capability": capability, "params": params or {}, **more})


@pytest.fixture(scope="module")
def shared_front(shared_rig):
    offers = [{"name": "triage", "output_schema": {"never": {"type": "string", "required": True}}}]
    may_call = ["do", "city", "pay", "triage", "book", "gone"]
    front = shared_rig.stack.agent("front", [*offers, {"name": "book", "at_most_once": True}], may_call=may_call)
    shared_rig.stack.apply()
    shared_rig.stack.workers("front")
    return front


@pytest.fixture
def front(shared_front, rig):
    shared_front.calls.clear()
    return shared_front


def test_the_step_goes_on_under_the_new_schema_with_its_session(rig, front, cli):
    front.answers(forward("city", {"city": "Oslo"}, state={"topic": "travel"}, warnings=["unsure"]))
    task = rig.run(capability="triage", params={"text": "hi"}, session_id="s")
    assert (task["result"], task["agent_id"], task["warnings"]) == ({"city": "Oslo"}, "main", ["step main: unsure"])
    assert rig.main.calls[0]["context"]["state"] == {"topic": "travel"}
    assert "front forwarded it to city" in cli("trace", task["task_id"]).stdout
    rig.run(capability="do", session_id="s")
    assert [each["content"] for each in rig.main.calls[1]["context"]["messages"]] == [
        '{"text":"hi"}',
        '{"city":"Oslo"}',
    ]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (forward("shared"), "permission_denied"),
        (forward("nothing"), "permission_denied"),
        (forward("gone"), "capability_not_found"),
        (forward("city", {"city": 7}), "invalid_params"),
        (forward("do", [1]), "invalid_result"),
        (forward(None), "invalid_result"),
        (forward("triage"), "max_hop_exceeded"),
    ],
)
def test_a_forward_that_cannot_be_made_fails_the_step(rig, front, reply, code):
    front.answers(reply)
    assert rig.run(capability="triage")["error"]["code"] == code
    assert not rig.main.calls
    assert len({call["idempotency_key"] for call in front.calls}) == (6 if code == "max_hop_exceeded" else 1)


def test_a_retry_runs_neither_the_forwarder_nor_its_approval_again(rig, front):
    front.answers(forward("do", {"n": 1}))
    rig.main.answers(REFUSES, {"n": 2})
    task_id = rig.submit(step("a", capability="book", approval=True, require="result.n == 2"))
    decisions.resume(rig.stack.ledger, rig.handover()["handover_id"], {}, "test")
    assert rig.end(task_id)["status"] == "FAILED"
    managing.retry(rig.stack.ledger, task_id, "test")
    assert rig.end(task_id)["result"] == {"n": 2}
    assert (len(front.calls), [call["params"] for call in rig.main.calls]) == (1, [{"n": 1}] * 2)


def test_an_unknown_outcome_after_a_forward_resumes_there(rig, front):
    front.answers(forward("pay", {"eur": 9}))
    rig.main.answers(Answer(hang_up=True), "paid")
    task_id = rig.submit(capability="triage")
    row = rig.handover()
    assert (row["reason"], row["capability"], row["params"]) == ("outcome_unknown", "pay", {"eur": 9})
    assert row["idempotency_key"] == rig.main.calls[0]["idempotency_key"]
    decisions.resume(rig.stack.ledger, row["handover_id"], {}, "test")
    assert (rig.end(task_id)["result"], len(front.calls)) == ("paid", 1)


@pytest.mark.parametrize(("to", "reason"), [("book", "possible_repeat"), ("shared", "outcome_unknown")])
def test_an_at_most_once_forwarder_does_not_run_again(rig, front, to, reason):
    front.answers(forward(to))
    rig.submit(capability="book")
    assert (rig.handover()["reason"], len(front.calls)) == (reason, 1)


def test_a_refused_forward_still_counts_its_usage(rig, front):
    front.answers(forward("shared", usage={"input_tokens": 7, "cost_usd": 0.5}))
    assert rig.run(capability="triage")["usage"]["input_tokens"] == 7


def test_a_replys_meta_is_kept_on_its_step(rig):
    meta = {"model": "m", "notes": "x" * 5000, "tags": []}
    rig.script(
        a=Answer(body={"result": 1, "meta": meta}),
        b=Answer(body={"result": 2, "meta": {"notes": "x" * 2**20}}),
        c=Answer(body={"status": "failed_final", "meta": {"why": "policy"}}),
    )
    task = rig.run(step("a"), step("b"), step("c"))
    assert [each.get("meta") for each in task["steps"].values()] == [meta, None, {"why": "policy"}]
    assert task["steps"]["b"]["result"] == 2 and "meta was dropped" in task["warnings"][0]
    assert step_details.get_step(rig.stack.ledger, task["task_id"], "a")["meta"] == meta
