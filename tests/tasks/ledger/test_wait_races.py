"""Signals, answers and timeouts that race a step's suspension. The test plays the worker, on a real Redis."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach import ReachError, submit_task
from reach.local.stack import Stack
from reach_routing.model import outcomes
from reach_tasks.lifecycle import reading, waking
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.settle import settle

pauses = st.lists(st.integers(0, 6), max_size=5)
waits = st.lists(st.tuples(st.sampled_from(["signal", "question"]), st.integers(0, 8)), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("races")) as stack:
        stack.agent("a", "x.y")
        stack.apply()
        yield stack.ledger


def run_step(ledger, task_id, wanted):
    """Plays an agent that makes these waits in turn, and returns what each gave."""
    seen = {}
    while True:
        progress, claim = ledger.attempts.claim(task_id, "main", "a", os.urandom(8).hex(), "secret", "test", None)
        if not claim:
            launch(ledger.sweeps.take_steps(task_id, ["main"], alone=True).progress)
            continue
        ended = claim.journal.get("waits", {})
        assert ended.items() >= seen.items() and len(ended) == claim.step.attempts - 1
        seen, reply = ended, {"result": [ended[str(place)] for place in range(len(ended))]}
        if len(ended) < len(wanted):
            kind, timeout_ms = wanted[len(ended)]
            reply = {"status": "suspend", "wait": {"id": str(len(ended)), kind: "it", "timeout_ms": timeout_ms}}
        launch(settle(progress.task, claim.step, outcomes.of_reply(reply), ledger.fleet.fresh()).progress)
        if "result" in reply:
            return reply["result"]


def send_all(send, label, pauses_ms):
    """Gives the values that were accepted."""
    accepted = []
    for number, pause_ms in enumerate(pauses_ms):
        time.sleep(pause_ms / 1000)
        try:
            send(f"{label}{number}")
            accepted.append(f"{label}{number}")
        except ReachError as error:
            assert error.code in ("task_finished", "question_closed")
    return accepted


@settings(max_examples=80)
@given(waits, pauses, pauses, pauses)
def test_nothing_is_lost_or_taken_twice(ledger, wanted, signals, answers, rival_answers):
    task_id = submit_task.delay("x.y").id

    def signal(value):
        for _ in range(2):
            waking.signal(ledger, task_id, "it", value, "test", idempotency_key=value)

    def answer(value):
        waking.answer(ledger, task_id, value, "test")

    with ThreadPoolExecutor(3) as threads:
        senders = [(signal, "s", signals), (answer, "a", answers), (answer, "b", rival_answers)]
        sending = [threads.submit(send_all, *each) for each in senders]
        gave = run_step(ledger, task_id, wanted)
        sent, *answered = [each.result() for each in sending]

    def taken(kind):
        return [each["value"] for (what, _), each in zip(wanted, gave, strict=True) if what == kind and "value" in each]

    assert sorted(taken("question")) == sorted(answered[0] + answered[1])
    kept = ledger.tasks.fields(task_id, [f"signal:it|{number}" for number in range(1, 6)])
    assert taken("signal") + [text[17:-1] for text in kept if text] == sent
    untaken = 0
    for event in reading.events(ledger, task_id):  # no wait began, and then ran out, beside a signal that was kept
        if event["type"] == "suspended":
            had_one = untaken > 0
        elif event["type"] == "woken" and event["kind"] == "signal":
            assert not (had_one and event.get("timed_out"))
            untaken -= not event.get("timed_out")
        untaken += event["type"] == "signalled"
    assert reading.get_task(ledger, task_id)["status"] == "SUCCEEDED"
    assert (ledger.waits.by_agent(), ledger.waits.questions(task_id)[1]) == ({}, [])
