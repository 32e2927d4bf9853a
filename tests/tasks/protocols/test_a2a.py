"""`protocol: a2a`, against the official SDK's server."""

import time

import pytest

from reach import submit_task
from reach.testing import eventually
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.lifecycle import decisions, managing, reading, session_admin
from tests.tasks.protocols.rig import Server, apply, attempts, handover_of, run, start

EACH_WAY = pytest.mark.parametrize("way", ["", "rest.", "old.", "oldrest.", "oldest."])


@pytest.fixture(scope="module")
def server(stack):
    server = Server(stack, "a2a")
    paying = [{"name": "pay", "at_most_once": True}]
    clerk = {"agent_id": "clerk", "protocol": "a2a", "endpoint": server.url, "capabilities": paying}
    others = [
        {
            "agent_id": way,
            "protocol": "a2a",
            "endpoint": f"{server.url}/{way}",
            "capabilities": [
                {"name": f"{way}.{name}", "remote_name": name} for name in ("Chat", "sum", "slow", "book")
            ],
            "only": [],
        }
        for way in ("rest", "old", "oldrest", "oldest")
    ]
    policies = {"retry_policy": {"backoff_base_ms": 1}, "circuit_breaker": {"failure_threshold": 1000}}
    server.report, server.card = apply(clerk, *others, **policies), clerk
    server.worker, *_ = stack.workers("clerk", "rest", "old", "oldrest", "oldest", concurrency=1)
    return server


@pytest.fixture(autouse=True)
def no_routes(server):
    apply(routes=[])


def waiting(stack, capability, tag):
    task_id = start(capability, tag=tag)
    eventually(lambda: any(each["type"] == "deferred" for each in reading.events(open_ledger(), task_id)))
    return task_id


def test_skills_become_capabilities_and_an_unusable_one_is_named(server):
    capability = open_ledger().fleet.fresh().offers["chat"]["clerk"].capability
    assert (capability.description, capability.examples) == ("Can Chat.", ["do Chat"])
    [warning] = server.report["warnings"]
    assert warning.startswith("clerk: 'two words' is left out")
    assert apply(server.card)["revision"] == open_ledger().fleet.fresh().revision and not apply(server.card)["diff"]


@EACH_WAY
def test_a_message_or_a_task_gives_the_result(server, way):
    assert run(f"{way}chat", request="你好")["result"] == {"text": "you said 你好"}
    task = run(f"{way}sum", of=[1, 2])
    assert (task["result"], attempts(task)) == ({"total": 3}, 1)


def test_an_agents_answer_is_a_turn_of_the_session(server):
    submit_task.delay("chat", {"request": "hello"}, session_id="s").get(timeout=60)
    asked, answered = session_admin.dump(open_ledger(), "s", None, None)["messages"]
    assert "hello" in asked["content"] and "you said hello" in answered["content"]


@pytest.mark.parametrize("skill", ["fail", "reject"])
def test_a_task_that_fails_is_not_started_again(server, skill):
    task = run(skill, tag=skill)
    assert (task["error"]["code"], server.events(skill)) == ("agent_failed", ["started"])
    assert "out of paper" in task["error"]["message"]


def test_long_tasks_hold_no_worker_and_spend_no_attempts(server, stack):
    task_ids = [waiting(stack, "slow", f"long{n}") for n in range(4)]
    assert run("sum", of=[1])["status"] == "SUCCEEDED"
    assert {reading.get_task(open_ledger(), each)["status"] for each in task_ids} == {"WAITING"}
    for n, task_id in enumerate(task_ids):
        server.http.put(f"/finish/long{n}")
        task = stack.wait(task_id)
        assert (task["result"]["tag"], attempts(task)) == (f"long{n}", 1)
    eventually(lambda: not open_ledger().server.client().exists(keys.REMOTE + "clerk"))


@EACH_WAY
def test_each_question_is_a_handover_whose_answer_continues_the_task(server, stack, way):
    task_id = start(f"{way}book", tag=f"{way}trip")
    for name, answer in (("city", "Oslo"), ("date", "Monday")):
        handover = handover_of(task_id)
        assert (handover["reason"], handover["note"]) == ("agent", f"Which {name}?")
        decisions.resume(open_ledger(), handover["handover_id"], {name: answer}, "test")
    assert stack.wait(task_id)["result"] == {"tag": f"{way}trip", "city": "Oslo", "date": "Monday", "heard": "Monday"}
    assert server.events(f"{way}trip") == ["started", "answered", "answered"]
    assert len({each["task"] for each in server.seen(tag=f"{way}trip")}) == 1


@pytest.mark.parametrize("decision", ["reject", "complete"])
def test_a_question_that_is_settled_otherwise_cancels_the_task(server, decision):
    getattr(decisions, decision)(
        open_ledger(), handover_of(start("book", tag=f"{decision}ed"))["handover_id"], "so", "test"
    )
    eventually(lambda: server.events(f"{decision}ed") == ["started", "cancelled"])


@EACH_WAY
def test_a_cancel_is_passed_on(server, stack, way):
    managing.cancel(open_ledger(), waiting(stack, f"{way}slow", f"{way}stop"), "test")
    eventually(lambda: server.events(f"{way}stop") == ["started", "cancelled"])


def test_a_cancel_that_comes_before_the_tasks_id_is_passed_on(server):
    task_id = start("slow", tag="early", hesitates=True)
    eventually(lambda: server.events("early"))
    managing.cancel(open_ledger(), task_id, "test")
    time.sleep(0.7)  # for the worker to hear of it
    server.http.put("/finish/announce-early")
    eventually(lambda: server.events("early") == ["started", "cancelled"])


def test_a_deadline_is_passed_on_as_a_cancel(server, stack):
    task = submit_task.delay("slow", {"tag": "deadline"}, deadline_ms=2500).get(timeout=60, propagate=False)
    assert task["error"]["code"] == "deadline_exceeded"
    eventually(lambda: server.events("deadline") == ["started", "cancelled"])


def test_retries_follow_the_one_task_and_the_timeout_still_bounds_it(server, stack):
    route = {"capability": "slow", "targets": ["clerk"], "timeout_ms": 1500}
    apply(routes=[route | {"retry_policy": {"max_retries": 100}}])
    task_id = start("slow", tag="retried")
    eventually(lambda: attempts(reading.get_task(open_ledger(), task_id)) >= 2)
    server.http.put("/finish/retried")
    assert (stack.wait(task_id)["status"], server.events("retried")) == ("SUCCEEDED", ["started"])

    apply(routes=[route | {"retry_policy": {"max_retries": 1}}])
    task = run("slow", tag="endless")
    assert (task["error"]["code"], attempts(task)) == ("agent_timeout", 2)
    eventually(lambda: server.events("endless") == ["started", "cancelled"])


def test_an_unknown_outcome_resumes_the_same_task_unless_its_params_are_edited(server, stack):
    apply(routes=[{"capability": "pay", "targets": ["clerk"], "timeout_ms": 1500}])
    same, edited = (handover_of(task_id) for task_id in [start("pay", tag="same"), start("pay", tag="wrong")])
    assert same["reason"] == edited["reason"] == "outcome_unknown"
    apply(routes=[])
    server.http.put("/finish/same"), server.http.put("/finish/right")
    decisions.resume(open_ledger(), same["handover_id"], {}, "test")
    decisions.resume(open_ledger(), edited["handover_id"], {"tag": "right"}, "test")
    assert [stack.wait(each["task_id"])["result"]["tag"] for each in (same, edited)] == ["same", "right"]
    eventually(lambda: (server.events("same"), server.events("wrong")) == (["started"], ["started", "cancelled"]))


def test_an_outage_of_the_agent_spends_nothing_and_loses_no_cancel(server, stack):
    kept, cancelled = waiting(stack, "slow", "kept"), waiting(stack, "slow", "dropped")
    server.http.put("/down/1")
    managing.cancel(open_ledger(), cancelled, "test")
    eventually(lambda: len(server.seen(event="turned away")) >= 6)
    server.http.put("/down/0"), server.http.put("/finish/kept")
    task = stack.wait(kept)
    assert (task["status"], attempts(task)) == ("SUCCEEDED", 1)
    eventually(lambda: server.events("dropped") == ["started", "cancelled"])


def test_tasks_and_cancels_outlive_their_worker_and_stay_with_their_agent(server, stack):
    kept, cancelled = waiting(stack, "slow", "survivor"), waiting(stack, "slow", "unwanted")
    spare = stack.agent("spare", "slow")
    stack.start(routes=[{"capability": "slow", "targets": ["clerk"], "fallback": ["spare"], "timeout_ms": 4000}])
    retried = waiting(stack, "slow", "loyal")
    stack.kill(server.worker)
    managing.cancel(open_ledger(), cancelled, "test")
    server.http.put("/finish/survivor"), server.http.put("/finish/loyal")
    eventually(lambda: any("waits" in str(each) for each in reading.events(open_ledger(), retried)))

    stack.workers("clerk")
    assert attempts(stack.wait(kept)) == 1 and stack.wait(kept)["status"] == "SUCCEEDED"
    assert (stack.wait(retried)["agent_id"], server.events("loyal"), spare.calls) == ("clerk", ["started"], [])
    eventually(lambda: server.events("unwanted") == ["started", "cancelled"])


def test_a_task_that_its_agent_has_forgotten_starts_again(server, stack):
    task_id = waiting(stack, "rest.slow", "forgotten")
    server.stop()
    server.start()
    server.http.put("/finish/forgotten")
    task = stack.wait(task_id)
    assert (task["status"], attempts(task)) == ("SUCCEEDED", 2)


def test_the_artifacts_of_an_agent_that_streams_are_chunks(stack, server):
    card = {"agent_id": "writer", "protocol": "a2a", "endpoint": f"{server.url}/streams", "only": []}
    apply(server.card, card | {"capabilities": [{"name": "write"}]})
    stack.workers("writer")
    events = submit_task.delay("write", {"tag": "story"}).stream(timeout=60)
    assert next(events)["data"] == "draft"
    server.http.put("/finish/rewrite-story")
    assert (next(events)["type"], next(events)["data"]) == ("reset", "Hel")
    server.http.put("/finish/story")
    *chunks, end = events
    assert [chunk["data"] for chunk in chunks] == ["lo", {"done": True}] and end["task"]["result"]["text"] == "Hello"
