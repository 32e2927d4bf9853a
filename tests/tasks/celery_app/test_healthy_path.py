"""With no sweeper to catch what they drop, canvas, autoretry and pybreaker must each do their own work."""

import pytest

from reach import ReachError, submit_task
from reach.testing import Answer, Stack
from reach_tasks.celery_app import hooks
from reach_tasks.ledger import keys


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("healthy")) as stack:
        stack.ledger.server.client().set(keys.SWEEPER, "nobody")
        stack.agent("bot", "do")
        stack.agent("flaky", "flake", Answer(status=503), Answer(status=503), "at last")
        breaker = {"failure_threshold": 2}
        stack.agent("broken", "break", Answer(status=503), circuit_breaker=breaker, retry_policy={"max_retries": 0})
        stack.start(retry_policy={"backoff_base_ms": 20})
        yield stack
        assert stack.ledger.server.client().get(keys.SWEEPER) == b"nobody"


def step(name, *needs, **more):
    return {"id": name, "capability": "do", "depends_on": list(needs), **more}


@pytest.mark.parametrize(
    "steps",
    [
        [step("s0"), *(step(f"s{n + 1}", f"s{n}") for n in range(20))],
        [step("a"), step("b", "a"), step("c", "a"), step("d", "b", "c")],
        [step("each", for_each="[1, 2, 3]"), step("sum", "each")],
    ],
    ids=["a chain longer than one message", "a fork and its join", "a fan-out"],
)
def test_canvas_starts_each_link_and_join(stack, steps):
    assert submit_task.delay(steps=steps).get(timeout=20)["status"] == "SUCCEEDED"


def test_autoretry_schedules_each_retry(stack):
    assert submit_task.delay("flake").get(timeout=20)["result"] == "at last"


def test_pybreaker_opens_at_its_threshold(stack):
    states = []
    for _ in range(2):
        submit_task.delay("break").get(timeout=20, propagate=False)
        states.append(stack.ledger.agents.states(["broken"])["broken"].breaker)
    assert states == ["closed", "open"]


def test_a_hook_that_a_release_has_dropped_is_named():
    hooks.check([*hooks.PRODUCER, *hooks.WORKER, *hooks.FLOWER])
    with pytest.raises(ReachError, match=r"celery [\d.]+ lacks celery.Celery._gone"):
        hooks.check(["celery:Celery._gone"])
