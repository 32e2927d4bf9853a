"""Workflow steps that are nothing but a wait."""

import pytest

from reach import ReachError, get_task, submit_task
from reach.testing import Answer, eventually
from reach_routing.common.errors import Mistake
from reach_routing.model.workflows import StepSpec
from reach_tasks.lifecycle import managing, waking


def signal(stack, task_id, data, **options):
    waking.signal(stack.ledger, task_id, "reply", data, "test", **options)


def test_a_wait_ends_with_its_signal_or_its_timeout_and_a_retry_waits_again(stack):
    agent = stack.agent("a", "x.y")
    stack.start()

    def submit(**wait):
        use = {"id": "use", "capability": "x.y", "depends_on": ["pause"], "inputs": {"said": "steps.reply"}}
        pause = {"id": "pause", "sleep_ms": 300, "depends_on": ["reply"]}
        return submit_task.delay(steps=[{"id": "reply", "wait_for": "reply", **wait}, pause, use]).id

    answered, silent, failed = submit(), submit(timeout_ms=100, otherwise="nothing"), submit(timeout_ms=1000)
    assert get_task(answered)["steps"]["reply"]["waiting"].items() >= {"kind": "signal", "name": "reply"}.items()
    assert stack.wait(silent)["result"] == {"said": "nothing"}
    assert stack.wait(failed)["error"]["code"] == "wait_timeout"
    managing.retry(stack.ledger, failed, "test")
    for task_id in (failed, answered):
        signal(stack, task_id, [{}, [], 2**60])
        assert stack.wait(task_id)["result"] == {"said": [{}, [], 2**60]}
    assert len(agent.calls) == 3


def test_early_signals_are_kept_in_order_bounded_and_refused_at_the_end(stack):
    stack.agent("a", "x.y")
    stack.start()
    steps = [
        {"id": "gate", "wait_for": "open"},
        {"id": "each", "wait_for": "reply", "for_each": "[1, 2]", "depends_on": "gate"},
    ]
    task_id = submit_task.delay(steps=steps).id
    for number in range(1000):
        signal(stack, task_id, number, idempotency_key=str(number))
    with pytest.raises(ReachError, match="too_large"):
        signal(stack, task_id, "one more")
    with pytest.raises(ReachError, match="idempotency_conflict"):
        signal(stack, task_id, "other", idempotency_key="0")
    waking.signal(stack.ledger, task_id, "open", None, "test")
    assert stack.wait(task_id)["result"] == [0, 1]
    signal(stack, task_id, 0, idempotency_key="0")
    with pytest.raises(ReachError, match="task_finished"):
        signal(stack, task_id, "late")


def test_a_wait_lets_the_sessions_next_task_go_and_ends_at_a_deadline(stack):
    stack.agent("a", "x.y")
    stack.start()
    waiting = submit_task.delay(steps=[{"id": "reply", "wait_for": "reply"}], session_id="s").id
    assert submit_task.delay("x.y", {"n": 1}, session_id="s").get(timeout=20)["result"] == {"n": 1}
    signal(stack, waiting, "yes")
    assert stack.wait(waiting)["result"] == "yes"
    late = submit_task.delay(steps=[{"id": "nap", "sleep_ms": 60_000}], deadline_ms=200).id
    assert eventually(lambda: get_task(late)["error"])["code"] == "deadline_exceeded"


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"wait_for": "a", "sleep_ms": 1}, "needs either"),
        ({"sleep_ms": 1, "timeout_ms": 1}, "timeout_ms without wait_for"),
        ({"wait_for": "a", "otherwise": 1}, "otherwise without timeout_ms"),
        ({"wait_for": "a", "params": {}}, "only waits"),
        ({"sleep_ms": -1}, "sleep_ms"),
    ],
)
def test_a_wait_that_makes_no_sense_is_refused(step, cause):
    with pytest.raises(Mistake, match=cause):
        StepSpec.read({"id": "w", **step})


def test_a_woken_step_goes_back_to_its_agent_and_a_signal_follows_it_to_the_next(stack):
    def wait_for_it(call):
        if "waits" not in call:
            return Answer(body={"status": "suspend", "wait": {"id": "w", "signal": "reply"}})
        return call["waits"]["w"]["value"]

    stack.agent("first", "x.y", wait_for_it, Answer(status=500))
    stack.start(retry_policy={"max_retries": 0})
    task_id = submit_task.delay("x.y").id
    eventually(lambda: "waiting" in get_task(task_id))
    better = stack.agent("better", "x.y", wait_for_it, priority=10)
    stack.apply(retry_policy={"max_retries": 0})
    stack.workers("better")
    signal(stack, task_id, "yes")
    assert stack.wait(task_id)["result"] == "yes"
    assert (len(stack.fakes["first"].calls), len(better.calls)) == (2, 1)
