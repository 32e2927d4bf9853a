"""Agents fail and limits bind: fallbacks, breakers, backlogs, cancels and deadlines."""

import itertools
import threading
import time

import pytest

from reach import ReachError, get_task, submit_task
from reach.testing import Answer, eventually
from reach_tasks.fleet import changing
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.lifecycle import managing, reading
from reach_tasks.reports import overview

DOWN = Answer(status=503)


def row(agent_id):
    return next(each for each in overview.agents(open_ledger()) if each["agent_id"] == agent_id)


def many(count, capability="x", **options):
    return [submit_task.delay(capability, {"n": n}, **options) for n in range(count)]


def ended(results):
    return [result.get(timeout=60, propagate=False) for result in results]


def test_a_failure_tries_other_providers_and_a_refusal_only_a_named_fallback(stack):
    first, second = stack.agent("first", ["x", "routed"], DOWN, priority=1), stack.agent("second", ["x", "routed"])
    route = {"capability": "routed", "targets": {"first": 1}, "fallback": ["second"]}
    stack.start(retry_policy={"max_retries": 1, "backoff_base_ms": 10}, routes=[route])
    assert submit_task.delay("x").get(timeout=30)["steps"]["main"]["attempts"] == 3
    assert len({call["idempotency_key"] for call in first.calls + second.calls}) == 1

    first.answers(Answer(status=400))
    assert ended(many(1))[0]["status"] == "FAILED"
    assert ended(many(1, "routed"))[0]["agent_id"] == "second"
    assert (len(first.calls), len(second.calls)) == (4, 2)


def test_an_open_breaker_holds_the_backlog_then_probes_and_closes(stack):
    agent = stack.agent("a", "x", DOWN)
    breaker = {"failure_threshold": 2, "open_timeout_ms": 1500, "half_open_max_calls": 1}
    stack.start(retry_policy={"max_retries": 0}, circuit_breaker=breaker)
    stack.workers("a")
    for _ in range(2):
        ended(many(1))
    assert (row("a")["breaker"], row("a")["status"]) == ("open", "blocked")

    agent.answers(DOWN, Answer({}, after_s=0.3), {})
    tasks = ended(many(10))
    assert {task["status"] for task in tasks} == {"SUCCEEDED"}  # the failed probe spent no retry
    tripped, failed_probe, good_probe, following = (call.at for call in agent.calls[1:5])
    assert min(failed_probe - tripped, good_probe - failed_probe) >= 1.5
    assert following - good_probe >= 0.3
    assert (len(agent.calls), row("a")["breaker"]) == (13, "closed")


def test_refusals_and_throttling_neither_open_nor_reset_the_breaker(stack):
    stack.agent("a", "x", DOWN, Answer(status=400), Answer(status=429), Answer(status=400), DOWN)
    stack.start(retry_policy={"max_retries": 0}, circuit_breaker={"failure_threshold": 2}, routing={"max_wait_ms": 0})
    states = [ended(many(1)) and row("a")["breaker"] for _ in range(5)]
    assert states == ["closed"] * 4 + ["open"]


def test_a_backlog_moves_within_the_fallbacks_limits(stack):
    broken = stack.agent("a", "x", DOWN)
    spare = stack.agent("b", "x", Answer({}, after_s=0.01), max_concurrency=2)
    stack.apply(
        routes=[{"capability": "x", "targets": {"a": 1}, "fallback": ["b"]}], retry_policy={"backoff_base_ms": 10}
    )
    results = many(100)  # nobody has a worker, so they wait in the target's queue
    assert row("a")["queued"] == 100
    stack.workers("a", "b")
    assert {task["agent_id"] for task in ended(results)} == {"b"}
    assert (len(spare.calls), spare.most_in_flight) == (100, 2)
    assert len(broken.calls) < 12


def test_waiting_for_an_agent_ends_but_waiting_in_its_queue_does_not(stack):
    stack.agent("absent", "x")
    stack.agent("slow", "y", Answer({}, after_s=0.3))
    stack.apply(routing={"max_wait_ms": 500})
    stack.workers("slow", concurrency=1)
    stranded, queued = many(3), many(6, "y")
    assert {task["error"]["code"] for task in ended(stranded)} == {"agent_unavailable"}
    assert {task["status"] for task in ended(queued)} == {"SUCCEEDED"}
    eventually(
        lambda: not open_ledger().server.client().keys(f"{keys.QUEUE}absent*")
    )  # nothing is left to mislead an autoscaler

    stack.apply(routing={"max_wait_ms": 0})
    assert get_task(many(1)[0].id)["error"]["code"] == "agent_unavailable"


def test_an_unregistered_agents_backlog_goes_to_another_provider(stack):
    stack.agent("old", "x", priority=1)
    stack.agent("new", "x")
    stack.apply()
    results = many(5)
    changing.unregister(open_ledger(), "old", "test")
    stack.workers("new")
    assert {task["agent_id"] for task in ended(results)} == {"new"}


def test_priority_orders_a_backlog_with_or_without_a_limit(stack):
    free, narrow = stack.agent("free", "x"), stack.agent("narrow", "y", max_concurrency=1)
    stack.apply()
    results = [
        submit_task.delay(capability, {"as": f"{priority} {n}"}, priority=priority)
        for capability in "xy"
        for priority in ("normal", "low", "high")
        for n in range(3)
    ]
    stack.workers("free", "narrow", concurrency=1)
    ended(results)
    in_order = [f"{priority} {n}" for priority in ("high", "normal", "low") for n in range(3)]
    assert [call["params"]["as"] for call in free.calls] == in_order
    assert [call["params"]["as"] for call in narrow.calls] == in_order


def test_a_rate_limit_spaces_calls_across_workers(stack):
    stack.agent("a", "x", rate_limit="10/s")
    stack.start()
    stack.workers("a")
    starts = []
    for task in ended(many(15)):
        routed, started = (
            [event for event in reading.events(open_ledger(), task["task_id"]) if event["type"] == kind]
            for kind in ("routed", "started")
        )
        assert len(started) == 1
        starts.append(routed[0]["at"] + started[0]["queue_wait_ms"])
    assert min(later - earlier for earlier, later in itertools.pairwise(sorted(starts))) >= 99


def test_cancel_and_deadline_drop_a_running_attempt_and_free_its_slot(stack):
    release = threading.Event()
    agent = stack.agent("a", "x", lambda call: call["params"] or release.wait(60))
    stack.start(concurrency=1)
    cancelled = submit_task.delay("x")
    eventually(lambda: agent.calls)
    managing.cancel(open_ledger(), cancelled.id, "test")
    expired = submit_task.delay("x", deadline_ms=3000)
    assert submit_task.delay("x", {"last": True}).get(timeout=30)["status"] == "SUCCEEDED"
    release.set()
    time.sleep(0.2)
    assert [(task["status"], task["error"]["code"]) for task in ended([cancelled, expired])] == [
        ("TERMINATED", "cancelled"),
        ("FAILED", "deadline_exceeded"),
    ]
    assert (row("a")["breaker"], row("a")["success_rate"], row("a")["running"]) == ("closed", 1, 0)
    with pytest.raises(ReachError, match="task_finished"):
        managing.cancel(open_ledger(), expired.id, "test")


def test_a_deadline_holds_with_no_process_running(stack):
    stack.agent("a", "x")
    stack.apply()
    assert ended(many(1, deadline_ms=50))[0]["error"]["code"] == "deadline_exceeded"


def test_a_call_that_a_rate_limit_has_booked_does_not_start_after_its_deadline(stack):
    agent = stack.agent("a", "x", rate_limit="4/s")
    stack.start()
    pair = submit_task.delay(steps=[{"id": name, "capability": "x"} for name in "ab"], deadline_ms=150)
    assert ended([pair])[0]["error"]["code"] == "deadline_exceeded"
    ended(many(1))
    assert sum(call["task_id"] == pair.id for call in agent.calls) <= 1
