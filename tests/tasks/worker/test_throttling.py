"""An agent says "later": a 429, a Retry-After, or a 409 while it is still at work."""

import threading

import pytest

from reach import submit_task
from reach.testing import Answer, Stack, eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.reports import doctor, overview

BUSY = Answer(status=429)
QUICK = {"max_retries": 1, "backoff_base_ms": 10}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("throttling")) as stack:
        stack.agent("main", ["alone", "routed", {"name": "slow", "timeout_ms": 700}])
        stack.agent("spare", ["routed", "slow"])
        routes = [{"capability": name, "targets": ["main"], "fallback": ["spare"]} for name in ("routed", "slow")]
        stack.start(routes=routes, retry_policy=QUICK, routing={"max_wait_ms": 60_000})
        yield stack


@pytest.fixture
def main(stack):
    """Each test finds the agent at full pace: that it gets back there is part of the test before."""
    agent = stack.fakes["main"]
    agent.calls.clear()
    stack.fakes["spare"].calls.clear()
    yield agent
    agent.answers({})
    eventually(lambda: ended(many(20)) and pace() is None, 90)


def pace():
    return open_ledger().agents.states(["main"])["main"].pace


def many(count, capability="alone"):
    return [submit_task.delay(capability, {"n": n}) for n in range(count)]


def ended(results):
    return [result.get(timeout=90, propagate=False) for result in results]


def test_a_step_that_is_always_throttled_holds_up_nobody(main):
    main.answers(lambda call: BUSY if "huge" in call["params"] else {})
    huge = submit_task.delay("alone", {"huge": True})
    eventually(lambda: len(main.calls) >= 6)
    assert pace() >= 10
    eventually(lambda: any("429" in finding["cause"] for finding in doctor.diagnose(open_ledger(), "alone")))
    assert {task["status"] for task in ended(many(100))} == {"SUCCEEDED"}
    row = eventually(lambda: next((each for each in overview.agents(open_ledger()) if each["backing_off"]), None))
    assert (row["agent_id"], row["breaker"]) == ("main", "closed")
    huge.revoke()
    assert not any(each["backing_off"] for each in overview.agents(open_ledger()))


def test_many_such_steps_among_others_do_not_keep_the_pace_down(main):
    main.answers(BUSY, {})
    assert ended(many(1))[0]["status"] == "SUCCEEDED"  # so 429s are known to pass
    main.answers(lambda call: BUSY if call["params"]["n"] % 5 == 0 else {})
    results = many(200)
    passing, stuck = [each for n, each in enumerate(results) if n % 5], results[::5]
    assert {task["status"] for task in ended(passing)} == {"SUCCEEDED"}
    assert (pace() or 20) >= 20
    for each in stuck:
        each.revoke()


def test_a_429_waits_its_retry_after_and_spends_no_retry(main):
    main.answers(Answer(status=429, headers={"retry-after-ms": "600"}), BUSY, BUSY, Answer(status=503), {})
    [task] = ended(many(1))
    assert (task["status"], len(main.calls)) == ("SUCCEEDED", 5)
    assert main.calls[1].at - main.calls[0].at >= 0.6


def test_a_throttled_backlog_moves_to_a_fallback(main):
    main.answers(BUSY)
    results = many(40, "routed")
    assert {(task["status"], task["agent_id"]) for task in ended(results)} == {("SUCCEEDED", "spare")}


@pytest.mark.parametrize("status", [429, 503])
def test_a_long_retry_after_moves_a_step(main, status):
    main.answers(Answer(status=status, headers={"Retry-After": "3600"}))
    assert (ended(many(1, "routed"))[0]["agent_id"], len(main.calls)) == ("spare", 1)


def test_a_409_after_a_timeout_asks_again_and_a_422_ends_the_step(stack, main):
    done = threading.Event()
    late = lambda call: done.wait(30)  # noqa: E731
    main.answers(late, Answer(status=409), Answer(status=409), {}, late, Answer(status=422))
    first, second = (ended(many(1, "slow"))[0] for _ in range(2))
    done.set()
    assert (first["status"], first["agent_id"]) == ("SUCCEEDED", "main")
    assert "may have run" in second["error"]["message"]
    assert stack.fakes["spare"].calls == []
