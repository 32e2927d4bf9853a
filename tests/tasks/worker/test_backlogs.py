"""Backlogs under limits and outages, and the lists of tasks."""

import threading
import time

from reach import get_task, submit_task
from reach.testing import Answer, eventually
from reach_tasks.fleet import changing, pausing
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.ledger.filters import Filter, Moment

HANGS = Answer("too late", after_s=60)


def test_a_killed_workers_step_gets_its_slot_back_before_a_held_backlog(stack):
    agent = stack.agent("a", "x", HANGS, max_concurrency=1)
    [doomed] = stack.start()
    ids = [submit_task.delay("x").id for _ in range(3)]
    eventually(lambda: agent.calls)
    stack.workers("a")
    stack.kill(doomed)
    eventually(lambda: len(agent.calls) > 1)
    assert [call["task_id"] for call in agent.calls] == [ids[0]] * 2


def test_every_outage_moves_the_whole_backlog(stack):
    release = threading.Event()
    busy = stack.agent("a", "x", lambda call: release.wait(60))
    stack.agent("b", "x")
    stack.start(concurrency=1, routes=[{"capability": "x", "targets": "a", "fallback": "b"}])
    submit_task.delay("x")
    eventually(lambda: busy.calls)
    for priority in ("low", "high"):
        waiting = submit_task.delay("x", priority=priority)
        pausing.set_paused(open_ledger(), "a", True)
        assert waiting.get(timeout=20)["agent_id"] == "b"
        pausing.set_paused(open_ledger(), "a", False)
    release.set()


def test_the_whole_backlog_returns_to_an_agent_whose_probe_ends_while_it_is_being_moved(stack):
    stack.agent("a", "x", Answer(status=503), {})
    stack.agent("b", "x")
    stack.apply(
        routes=[{"capability": "x", "targets": "a", "fallback": "b"}],
        retry_policy={"max_retries": 0},
        circuit_breaker={"failure_threshold": 1, "half_open_max_calls": 1},
    )
    stack.workers("a")
    submit_task.delay("x")
    eventually(lambda: open_ledger().agents.health(["a"])["a"].outage)
    results = [submit_task.delay("x") for _ in range(150)]
    pausing.set_paused(open_ledger(), "a", False)  # it may probe now
    assert {result.get(timeout=20)["agent_id"] for result in results} == {"a"}


def test_a_step_waits_when_its_only_agent_goes_down_and_moves_when_another_takes_its_capability(stack):
    stack.agent("a", "x", HANGS)
    other = stack.agent("b", "y")
    stack.start(concurrency=1)
    _, queued = submit_task.delay("x"), submit_task.delay("x")
    pausing.set_paused(open_ledger(), "a", True)
    assert stack.wait(queued.id, "WAITING")["status"] == "WAITING"
    cards = [{"agent_id": name, "endpoint": other.url, "capabilities": offers} for name, offers in ("ay", "bx")]
    changing.apply(open_ledger(), changing.FleetFile.read({"agents": cards}), "ann")
    assert queued.get(timeout=20)["agent_id"] == "b"


def test_the_wait_for_an_agent_begins_when_the_last_candidate_goes_down(stack):
    release = threading.Event()
    busy = stack.agent("a", ["x"], lambda call: release.wait(60), priority=1)
    stack.agent("absent", ["x", "y"])
    stack.apply(routing={"max_wait_ms": 1000})
    stack.workers("a", concurrency=1)
    submit_task.delay("x")
    eventually(lambda: busy.calls)
    queued = submit_task.delay("x")
    submit_task.delay("y").get(timeout=30, propagate=False)  # so `absent` has been down for the whole limit
    paused_at = time.time() * 1000
    pausing.set_paused(open_ledger(), "a", True)
    task = queued.get(timeout=30, propagate=False)
    assert task["error"]["code"] == "agent_unavailable"
    assert task["ended_at"] - paused_at >= 990
    release.set()


def test_a_task_has_the_status_of_the_steps_that_are_left(stack):
    stack.agent("quick", "x")
    stack.agent("absent", "y")
    stack.apply()
    task_id = submit_task.delay(steps=[{"id": name, "capability": name} for name in "yx"]).id
    stack.workers("quick")
    eventually(lambda: get_task(task_id)["steps"]["x"]["status"] == "SUCCEEDED")
    assert get_task(task_id)["status"] == "WAITING"


def test_a_task_that_is_kept_long_does_not_keep_expired_ones_listed(stack):
    stack.agent("a", "x")
    stack.apply(routing={"max_wait_ms": 0})
    kept = submit_task.delay("x").id
    time.sleep(0.002)
    stack.configure(keep_finished_s=0.001)
    for _ in range(50):
        submit_task.delay("x")
    index = keys.INDEX + "FAILED"
    eventually(lambda: open_ledger().sweeps.sweep("test") and open_ledger().server.client().zcard(index) == 1, 10)
    assert open_ledger().server.client().zrange(index, 0, -1) == [kept.encode()]


def test_a_filtered_list_finds_rare_tasks_among_many_once_each(stack):
    stack.agent("a", "x")
    stack.agent("b", "y")
    stack.apply()
    ids = [submit_task.delay(name, metadata={"owner": "ann"}).id for name in "xyxyx"]
    # Thousands of others around them, many in the same millisecond.
    times = [at for _, at in open_ledger().server.client().zrange(keys.INDEX + "OPEN", 0, -1, withscores=True)]
    open_ledger().server.client().zadd(keys.INDEX + "OPEN", {f"{n:x}": times[n % 5] + n % 3 - 1 for n in range(9000)})

    def found(**wanted):
        return sorted(row["task_id"] for row in open_ledger().search.all(Filter(**wanted), page_size=2))

    assert found() == found(owner="") == found(status="waiting", since=Moment(60_000)) == sorted(ids)
    assert found(agent="b") == sorted(ids[1::2])
    assert found(owner="ann") == found(status="RUNNING") == found(since=Moment(-1000)) == []
