"""Steps with `repeat`."""

import pytest

from reach import ReachError
from reach.testing import Answer, eventually
from reach_tasks.lifecycle import decisions, managing, step_details
from tests.tasks.lifecycle.rig import HANGS, REFUSES, statuses, step

COUNTS = {"inputs": {"n": "previous == null ? params.n : previous.n + 1", "round": "round"}}


def until(condition, most=5):
    return {"repeat": {"until": condition, "max": most}}


def test_each_round_sees_the_last_and_has_its_own_key(rig, cli):
    loop = step("b", "a", **COUNTS, **until("result.n >= 3 && previous.n == 2"))
    task = rig.run(step("a"), loop, step("c", "b", inputs={"n": "steps.b.n"}), params={"n": 1})
    assert (task["result"], task["warnings"]) == ({"n": 3}, [])
    assert [task["steps"]["b"][name] for name in ("rounds", "attempts", "agent_id")] == [3, 3, "main"]
    rounds = rig.main.calls[1:-1]
    assert [(call["step_id"], call["params"]["round"]) for call in rounds] == [("b@1", 1), ("b@2", 2), ("b@3", 3)]
    assert all(call["context"]["upstream"] == {"a": {"n": 1}} for call in rounds)
    assert step_details.get_step(rig.stack.ledger, task["task_id"], "b@2")["result"] == {"n": 2, "round": 2}
    assert "round 3" in cli("status", task["task_id"]).stdout
    assert "b@3" in cli("trace", task["task_id"]).stdout


def test_it_never_goes_past_its_max(rig):
    task = rig.run(step("a", **until("false", 3)), step("b", "a"))
    assert (task["error"]["code"], statuses(task)) == ("repeat_exhausted", {"a": "FAILED", "b": "SKIPPED"})
    managing.retry(rig.stack.ledger, task["task_id"], "test")
    assert rig.end(task["task_id"])["error"]["code"] == "repeat_exhausted"
    assert len(rig.main.calls) == len({call["idempotency_key"] for call in rig.main.calls}) == 3


def test_each_item_repeats(rig):
    fields = {"for_each": "[1, 9, 3]", "min_success": 2, **until("round == item", 3)}
    task = rig.run(step("a", **fields, inputs={"at": "[item, round]"}))
    assert task["result"] == [{"at": [1, 1]}, None, {"at": [3, 3]}]
    assert len(rig.counts) == 7
    assert rig.run(step("a", for_each="[7]", **until("round == 2")))["result"] == [{"item": 7}]


def test_a_retry_goes_on_from_the_round_that_failed(rig):
    inner = [step("write", inputs={"n": "params.n"}), step("judge", "write", inputs={"n": "steps.write.n"})]
    rig.stack.apply(workflows={"inner": {"steps": inner}})
    rig.script(**{"a[0]@2/judge": REFUSES})
    task = rig.run(step("a", workflow="inner", for_each="[0]", **COUNTS, **until("result.n == 3")), params={"n": 1})
    assert "round 2" in task["error"]["message"]
    rig.script()
    managing.retry(rig.stack.ledger, task["task_id"], "test")
    assert rig.end(task["task_id"])["result"] == [{"n": 3}]
    assert {name for name, count in rig.counts.items() if count > 1} == {"a[0]@2/judge"}


def test_a_retry_after_a_deadline_keeps_the_finished_rounds(rig):
    rig.script(**{"a@2": HANGS})
    task = rig.run(step("a", **until("round == 3")), deadline_ms=1500)
    assert task["error"]["code"] == "deadline_exceeded"
    rig.script()
    managing.retry(rig.stack.ledger, task["task_id"], "test")
    assert rig.end(task["task_id"])["status"] == "SUCCEEDED"
    assert rig.counts == {"a@1": 1, "a@2": 2, "a@3": 1}


def test_each_round_is_approved(rig):
    task_id = rig.submit(step("a", approval=True, **until("round == 2")))
    for name in ("a@1", "a@2"):
        row = eventually(lambda name=name: rig.inbox().get(name))
        assert name not in rig.counts
        decisions.resume(rig.stack.ledger, row["handover_id"], {"by": name}, "test")
    assert rig.end(task_id)["result"] == {"by": "a@2"}


def test_a_round_of_unknown_outcome_is_not_sent_again(rig):
    rig.script(**{"a@2": Answer(hang_up=True)})
    task_id = rig.submit(step("a", capability="pay", **until("round == 3")))
    row = rig.handover()
    assert (row["step_id"], row["reason"]) == ("a@2", "outcome_unknown")
    decisions.complete(rig.stack.ledger, row["handover_id"], {}, "test")
    assert rig.end(task_id)["status"] == "SUCCEEDED"
    assert rig.counts == {"a@1": 1, "a@2": 1, "a@3": 1}


def test_warnings_and_a_tolerated_failure_reach_the_task(rig):
    rig.script(**{"a@1": Answer(body={"result": 1, "warnings": ["thin"]}), "a@2": REFUSES})
    task = rig.run(step("a", optional=True, **until("false")), step("b", "a", inputs={"got": "steps.a"}))
    assert task["result"] == {"got": None}
    said, tolerated = task["warnings"]
    assert said == "step a@1: thin" and "tolerated" in tolerated


def test_the_next_hop_inherits_from_the_last_round(rig):
    rig.stack.apply(workflows={"w": {"chain": [step("a", inputs={"at": "round"}, **until("round == 2")), step("b")]}})
    rig.script(**{"a@1": {"x": 1}, "a@2": {"x": 2}})
    assert rig.run(workflow="w")["result"] == {"at": 2, "x": 2}


def test_each_round_of_a_wait_takes_one_signal(rig, cli):
    task_id = rig.submit({"id": "reply", "wait_for": "verdict", **until("result == 'yes'")})
    for data in ('"no"', '"yes"'):
        cli("signal", task_id, "verdict", "--data", data)
    task = rig.end(task_id)
    assert (task["result"], task["steps"]["reply"]["rounds"]) == ("yes", 2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"repeat": {"until": "true"}}, "repeat.max: is required"),
        (until("true", 0), "repeat.max"),
        (until("true", 10**6), "REACH_MAX_ITEMS"),
        (until("result >"), "repeat.until"),
        (until("steps.z.ok"), "unknown step z"),
        ({"inputs": {"n": "round"}}, "reads round"),
        ({"when": "round < 3", **until("true")}, "reads round"),
    ],
)
def test_a_bad_repeat_is_refused(rig, fields, cause):
    with pytest.raises(ReachError, match=cause):
        rig.submit(step("a", **fields))
