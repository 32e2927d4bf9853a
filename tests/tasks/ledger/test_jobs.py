"""One script does a bounded amount of work. The rest is in force at once, and whoever comes next finishes it."""

import json
import time
from collections import Counter

import pytest

from reach import get_task
from reach_routing.model.outcomes import Kind
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import keys
from reach_tasks.lifecycle import launch, managing, submit
from reach_tasks.lifecycle.catching_up import catch_up
from reach_tasks.lifecycle.nested_calls import Attempt
from reach_tasks.settings import settings

EACH = {"id": "each", "capability": "do", "for_each": "params.items", "inputs": {"n": "item"}}
AFTER = {"id": "after", "capability": "do", "depends_on": ["each"]}


def items(count):
    return {"items": list(range(count))}


def counted(by_hand, task_id):
    return Counter(step.status for step in by_hand.steps(task_id).values())


def change_state(by_hand, task_id, old, new):
    by_hand.redis.hset(keys.TASK + task_id, "state", by_hand.redis.hget(keys.TASK + task_id, "state").replace(old, new))


def pass_deadline(by_hand, task_id):
    change_state(by_hand, task_id, b'"deadline_at":', b'"deadline_at":-')
    catch_up(by_hand.ledger, [task_id])


def test_a_cancel_holds_before_it_has_reached_every_step_and_the_sweeper_finishes_it(by_hand):
    task_id = by_hand.submit(EACH, params=items(1500))
    assert by_hand.ledger.tasks.cancel(task_id, "test")[1] == [task_id]
    left = [step.id for step in by_hand.steps(task_id).values() if step.status == "WAITING"]
    assert 800 < len(left) < 1500
    assert by_hand.claim(task_id, left[0]) is None
    by_hand.sweep()
    assert counted(by_hand, task_id) == {"TERMINATED": 1501}
    assert get_task(task_id)["status"] == "TERMINATED"


def test_a_half_made_for_each_is_retried_whole(by_hand, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(submit, "launch", lambda _: None)  # its producer dies
        task_id = by_hand.submit(EACH, AFTER, params=items(450), deadline_ms=600_000)
    assert len(by_hand.steps(task_id)) == 202
    pass_deadline(by_hand, task_id)
    managing.retry(by_hand.ledger, task_id, "test")
    for n in range(450):
        task, step = by_hand.claim(task_id, f"each[{n}]")
        by_hand.finish((task, step), task.shown(step)["n"])
    by_hand.finish(by_hand.claim(task_id, "after"))
    task = get_task(task_id)
    assert (task["status"], task["steps"]["each"]["result"]) == ("SUCCEEDED", list(range(450)))


def test_the_sweeper_finishes_a_retry_whose_caller_died(by_hand, monkeypatch):
    task_id = by_hand.submit(EACH, AFTER, params=items(1000), deadline_ms=600_000)
    pass_deadline(by_hand, task_id)
    monkeypatch.setattr(managing, "catch_up", lambda *_: None)
    managing.retry(by_hand.ledger, task_id, "test")
    assert 0 < counted(by_hand, task_id)["FAILED"] < 1000
    by_hand.sweep()
    assert counted(by_hand, task_id) == {"WAITING": 1000, "RUNNING": 1, "PENDING": 1}
    managing.cancel(by_hand.ledger, task_id, "test")


@pytest.mark.parametrize("ending", ["cancel", "failure"])
def test_many_nested_calls_stop_expire_and_are_erased_with_their_caller(by_hand, ending):
    task_id = by_hand.submit()
    attempt = by_hand.claim(task_id)
    calls = [Attempt(*attempt).call(Submission(capability="help", params={"n": n}), 1) for n in range(400)]
    if ending == "cancel":
        by_hand.ledger.tasks.cancel(task_id, "test")
    else:
        by_hand.finish(attempt, kind=Kind.FINAL, cause="no")
    going = [each for each in calls if not by_hand.redis.exists(keys.DONE + each)]
    assert going and not any(by_hand.claim(each, agent_id="helper") for each in going[:20])
    by_hand.sweep()
    assert all(by_hand.redis.ttl(keys.DONE + each) > 0 for each in [task_id, *calls])
    managing.delete(by_hand.ledger, task_id)
    assert not by_hand.redis.exists(*(keys.TASK + each for each in [task_id, *calls]))


def test_an_interrupt_holds_for_a_long_line_at_once(by_hand):
    line = [by_hand.submit(session_id="long", session_mode="parallel") for _ in range(200)]
    last = by_hand.submit(session_id="long", session_mode="interrupt")
    going = [each for each in line if not by_hand.redis.exists(keys.DONE + each)]
    assert going and by_hand.claim(going[0]) is None
    by_hand.finish(by_hand.claim(last))
    by_hand.sweep()
    assert {get_task(each)["status"] for each in line} == {"TERMINATED"}
    assert by_hand.redis.ttl(keys.TASK + last) > 0


@pytest.mark.parametrize("runs", [{"capability": "do"}, {"workflow": "pair"}])
def test_a_for_each_starts_no_more_items_once_it_cannot_gather_them(by_hand, monkeypatch, runs):
    monkeypatch.setattr(settings(), "max_gather_bytes", 5000)
    task_id = by_hand.submit({"id": "each", "for_each": "params.items", **runs}, params=items(10))
    parts = ["/a", "/b"] if "workflow" in runs else [""]
    running = by_hand.claim(task_id, f"each[9]{parts[0]}")
    by_hand.finish(by_hand.claim(task_id, f"each[8]{parts[0]}"), kind=Kind.RETRYABLE, cause="later")
    for step_id in (f"each[{n}]{part}" for n in range(2) for part in parts):
        by_hand.finish(by_hand.claim(task_id, step_id), "x" * 3000)
    assert by_hand.claim(task_id, f"each[2]{parts[0]}") is None
    assert get_task(task_id)["status"] == "RUNNING"
    assert by_hand.finish(running, "paid for").recorded
    assert get_task(task_id)["error"]["code"] == "too_large"

    managing.retry(by_hand.ledger, task_id, "test")
    assert get_task(task_id)["error"]["code"] == "too_large"
    monkeypatch.setattr(settings(), "max_gather_bytes", 50_000)
    managing.retry(by_hand.ledger, task_id, "test")
    for step_id in (f"each[{n}]{part}" for n in range(2, 10) for part in parts):
        if attempt := by_hand.claim(task_id, step_id):
            by_hand.finish(attempt, "small")
    assert get_task(task_id)["status"] == "SUCCEEDED"


def test_a_step_whose_routing_keeps_killing_fails_and_its_neighbour_does_not(by_hand, monkeypatch):
    real, deaths = launch.next_order, []

    def next_order(task, step, *rest):
        if step.id == "poison":
            deaths.append(step.id)
            raise SystemExit
        return real(task, step, *rest)

    later = [{"id": name, "capability": "do", "depends_on": ["first"]} for name in ("neighbour", "poison")]
    task_id = by_hand.submit({"id": "first", "capability": "do"}, *later)
    monkeypatch.setattr(launch, "next_order", next_order)
    with pytest.raises(SystemExit):
        by_hand.finish(by_hand.claim(task_id, "first"))
    for _ in range(3):
        for step_id, step in by_hand.steps(task_id).items():
            if step.due_at:  # as if its time had come
                stored = json.loads(by_hand.redis.hget(keys.TASK + task_id, f"step:{step_id}"))
                by_hand.redis.hset(keys.TASK + task_id, f"step:{step_id}", json.dumps(stored | {"due_at": 1}))
                by_hand.redis.zadd(keys.DUE, {f"step|{task_id}|{step_id}": 1})
        by_hand.sweep()
    steps = by_hand.steps(task_id)
    assert (steps["poison"].error.code, len(deaths), steps["neighbour"].status) == ("worker_lost", 3, "WAITING")


def test_a_large_task_is_unlinked_when_its_time_is_up(by_hand):
    task_id = by_hand.submit()
    change_state(by_hand, task_id, b'"keep_succeeded_ms":', b'"fanned_out":9000,"keep_succeeded_ms":1,"was":')
    by_hand.finish(by_hand.claim(task_id))
    time.sleep(0.01)
    assert by_hand.redis.exists(keys.TASK + task_id)
    by_hand.sweep()
    assert not by_hand.redis.keys(f"reach:*{task_id}")
