"""Agents that talk to the gateway: registration, heartbeats, deferred replies and envelopes."""

import threading
import uuid

import jsonschema_rs
import pytest

from reach import get_task, submit_task
from reach.testing import Answer, eventually
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.lifecycle import reading
from reach_tasks.reports import overview

ACCEPTED = Answer(status=202)
AGAIN_AT_ONCE = {"max_retries": 1, "backoff_base_ms": 1}


@pytest.fixture(scope="module")
def stack(bare):
    quick = {"name": "later.quick", "timeout_ms": 1500, "retry_policy": AGAIN_AT_ONCE}
    typed = {"name": "later.typed", "output_schema": {"n": {"type": "integer"}}}
    bare.agent("later", ["later.work", quick, typed], ACCEPTED)
    bare.agent("plain", "plain.echo")
    for name, more in (("ann", {"may_call": ["plain.*", "bo.*"]}), ("bo", {"may_call": ["ann.*"]})):
        bare.agent(name, f"{name}.work", Answer(), protocol="envelope", subscribes=["order.*"], **more)
    bare.start(concurrency=1)
    bare.gateway()
    bare.ann, bare.bo = bare.holder("ann", "agent"), bare.holder("bo", "agent")
    return bare


@pytest.fixture(autouse=True)
def forget_calls(stack):
    for fake in stack.fakes.values():
        fake.calls.clear()


def received(stack, agent_id, count=1):
    calls = stack.fakes[agent_id].calls
    eventually(lambda: len(calls) >= count)
    return calls[count - 1]


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def send(http, message_type, **fields):
    return http.post("/agent/message", json={"message_type": message_type, "message_id": uuid.uuid4().hex} | fields)


def respond(http, request, result):
    return send(http, "response", correlation_id=request["correlation_id"], payload={"result": result})


def test_an_agent_is_offline_without_heartbeats_and_back_with_the_next(stack):
    def status():
        return next(row["status"] for row in overview.agents(open_ledger()) if row["agent_id"] == "joiner")

    fake = stack.fake("joiner")
    card = {"agent_id": "joiner", "endpoint": fake.url, "capabilities": ["join.echo"], "heartbeat_ms": 300}
    own = stack.http(stack.admin.post("/agent/register", json=card).json()["token"])
    stack.workers("joiner")
    eventually(lambda: status() == "offline")
    task_id = stack.admin.submit("join.echo", {"n": 1})
    assert (stack.wait(task_id, "WAITING")["status"], fake.calls) == ("WAITING", [])
    eventually(lambda: own.post("/agent/heartbeat", json={"agent_id": "joiner"}) and get_task(task_id)["result"])
    eventually(lambda: status() == "offline")
    eventually(lambda: send(own, "heartbeat").raise_for_status() and status() == "idle")


def test_a_second_provider_of_an_exclusive_capability_is_refused(stack):
    card = {"agent_id": "second", "endpoint": stack.fakes["plain"].url}
    card["capabilities"] = [{"name": "plain.echo", "exclusive": True}]
    assert refusal(stack.admin.post("/agent/register", json=card)) == (409, "capability_conflict")
    assert "second" not in stack.admin.get("/v1/tokens").text


def test_a_deferred_step_holds_no_worker_and_takes_one_reply(stack):
    ids = [stack.admin.submit("later.work", {"n": n}) for n in range(3)]
    assert [stack.wait(task_id, "WAITING")["status"] for task_id in ids] == ["WAITING"] * 3
    for call in reversed(stack.fakes["later"].calls):
        url, agent = call["reply_to"], stack.stranger
        assert refusal(agent.post(url[:-4] + "zzzz", json={"result": "a guess"})) == (409, "stale_reply")
        assert refusal(agent.post(url, content="{")) == (400, "invalid_json")
        agent.post(f"{url}/progress", json={"done": 0.5}).raise_for_status()
        agent.post(url, json={"result": call["params"]}).raise_for_status()
        assert refusal(agent.post(url, json={"result": "again"})) == (409, "stale_reply")
    assert [get_task(task_id)["result"] for task_id in ids] == [{"n": n} for n in range(3)]
    assert [event["data"] for event in reading.events(open_ledger(), ids[0]) if event["type"] == "progress"] == [
        {"done": 0.5}
    ]


def test_a_reply_may_overtake_its_202(stack):
    def reply_first(call):
        stack.stranger.post(call["reply_to"], json={"result": "early"})
        return ACCEPTED

    stack.fakes["later"].answers(reply_first, ACCEPTED)
    task = stack.admin.run("later.work")
    assert (task["result"], task["steps"]["main"]["attempts"]) == ("early", 1)


def test_a_reply_is_good_for_its_own_attempt_alone(stack):
    task_id = stack.admin.submit("later.quick")
    second = received(stack, "later", 2)
    late = stack.stranger.post(received(stack, "later")["reply_to"], json={"result": "late"})
    assert refusal(late) == (409, "stale_reply") and second["attempt"] == 2
    assert stack.wait(task_id)["error"]["code"] == "agent_timeout"

    cancelled = submit_task.delay("later.work", {})
    url = received(stack, "later", 3)["reply_to"]
    cancelled.revoke()
    assert refusal(stack.stranger.post(url, json={"result": 1})) == (409, "stale_reply")


def test_a_deferred_reply_is_judged_like_any_other(stack):
    task_id = stack.admin.submit("later.typed")
    wrong = stack.stranger.post(received(stack, "later")["reply_to"], json={"result": {"n": "one"}})
    assert refusal(wrong) == (422, "invalid_result") and "result.n" in wrong.text
    assert stack.wait(task_id)["error"]["code"] == "invalid_result"

    task_id = stack.admin.submit("later.work")
    stack.stranger.post(received(stack, "later", 2)["reply_to"], json={"status": "FAILED_RETRYABLE"})
    stack.stranger.post(received(stack, "later", 3)["reply_to"], json={"data": "second time"})
    assert stack.wait(task_id)["result"] == "second time"


def test_an_envelope_agent_gets_a_request_and_only_it_can_respond(stack):
    task_id = stack.admin.submit("ann.work", {"metric": "dau"})
    request = received(stack, "ann")
    jsonschema_rs.validate(stack.ann.get("/v1/schemas/envelope").json(), dict(request))
    assert (request["message_type"], request["payload"]) == ("request", {"metric": "dau"})
    assert refusal(respond(stack.bo, request, "not mine")) == (409, "stale_reply")
    assert refusal(send(stack.bo, "heartbeat", sender_id="ann")) == (403, "permission_denied")
    respond(stack.ann, request, [42]).raise_for_status()
    assert refusal(respond(stack.ann, request, "again")) == (409, "stale_reply")
    assert stack.wait(task_id)["result"] == [42]


def test_an_agents_request_becomes_one_task_whose_response_goes_to_its_endpoint(stack):
    ask = {"message_id": "m-1", "target_capability": "plain.echo", "payload": {"n": 1}}
    first = send(stack.ann, "request", **ask).json()
    response = received(stack, "ann")
    assert send(stack.ann, "request", **ask).json() == first
    jsonschema_rs.validate(stack.ann.get("/v1/schemas/envelope").json(), dict(response))
    assert (response["message_type"], response["correlation_id"]) == ("response", "m-1")
    assert response["payload"]["result"] == {"n": 1}

    send(stack.ann, "request", **ask | {"message_id": "m-2"}).raise_for_status()
    assert received(stack, "ann", 2)["correlation_id"] == "m-2" and len(stack.fakes["plain"].calls) == 2
    assert refusal(send(stack.bo, "request", **ask)) == (403, "permission_denied")
    assert refusal(send(stack.ann, "request", target_capability="plain.echo", max_hop=0)) == (409, "max_hop_exceeded")


def test_a_response_that_is_overtaken_by_a_retry_tells_how_the_retry_ended(stack):
    may_end = threading.Event()
    stack.fakes["plain"].answers(
        Answer(body={"status": "failed_final"}), lambda call: may_end.wait(30) and call["params"]
    )
    stack.admin.post("/v1/agents/ann/pause").raise_for_status()
    ask = {"message_id": "m-retried", "target_capability": "plain.echo", "payload": {"n": 1}}
    [task_id] = send(stack.ann, "request", **ask).json()["task_ids"]
    delivery = f"message-{keys.owned('ann', 'response m-retried')}"
    eventually(lambda: open_ledger().history.exists(delivery))
    stack.admin.post(f"/v1/tasks/{task_id}/retry").raise_for_status()
    stack.admin.post("/v1/agents/ann/resume").raise_for_status()
    stack.wait(delivery)
    may_end.set()
    response = received(stack, "ann")
    assert (response["correlation_id"], response["payload"]["result"]) == ("m-retried", {"n": 1})


def test_a_request_under_the_correlation_id_being_served_is_a_nested_call(stack):
    task_id = stack.admin.submit("ann.work")
    outer = received(stack, "ann")
    [child] = send(stack.ann, "request", target_capability="bo.work", correlation_id=outer["correlation_id"]).json()[
        "task_ids"
    ]
    inner = received(stack, "bo")
    assert (inner["max_hop"], get_task(child)["trace_id"]) == (outer["max_hop"] - 1, get_task(task_id)["trace_id"])
    back = send(stack.bo, "request", target_capability="ann.work", correlation_id=inner["correlation_id"])
    assert refusal(back) == (409, "call_cycle")
    stack.admin.post(f"/v1/tasks/{task_id}/cancel")
    assert get_task(child)["status"] == "TERMINATED"
    assert received(stack, "ann", 2)["payload"]["error"]["code"] == "cancelled"
    late = send(stack.ann, "request", target_capability="plain.echo", correlation_id=outer["correlation_id"])
    assert refusal(late) == (409, "cancelled")


def test_an_event_does_not_hand_its_subscribers_the_right_to_answer_a_request(stack):
    task = submit_task.delay("ann.work", {})
    request = received(stack, "ann")
    sent = send(stack.ann, "event", target_capability="order.seen", correlation_id=request["correlation_id"])
    assert received(stack, "bo")["correlation_id"] == get_task(task.id)["trace_id"]
    respond(stack.ann, request, "done")
    assert {stack.wait(each)["status"] for each in (task.id, *sent.json()["task_ids"])} == {"SUCCEEDED"}


def test_a_mistyped_name_suggests_only_what_the_caller_may_call(stack):
    caller = stack.holder("narrow", may_call=["plain.*", "later.wor"])
    assert "did you mean plain.echo" in caller.run("plain.ecko")["error"]["message"]
    for task in ({"capability": "later.wor"}, {"steps": [{"id": "a", "capability": "later.wor"}]}):
        assert "later.work" not in caller.post("/v1/tasks", json=task).text


def test_an_event_goes_durably_and_once_to_each_subscriber(stack):
    stack.fakes["bo"].answers(Answer(status=503), Answer())
    event = {"message_id": "e-1", "target_capability": "order.placed", "payload": {"id": 7}}
    ids = send(stack.ann, "event", **event).json()["task_ids"]
    assert send(stack.ann, "event", **event).json()["task_ids"] == ids
    assert send(stack.ann, "event", target_capability="other.news").json()["task_ids"] == []
    assert [stack.wait(task_id)["status"] for task_id in ids] == ["SUCCEEDED"] * 2
    [_], [refused, taken] = stack.fakes["ann"].calls, stack.fakes["bo"].calls
    assert refused["message_id"] == taken["message_id"]
    seen = [taken[name] for name in ("message_type", "sender_id", "target_capability", "payload")]
    assert seen == ["event", "ann", "order.placed", {"id": 7}]


def test_an_agent_that_is_not_in_the_fleet_is_told_to_register_and_learns_no_names(stack):
    removed = stack.holder("plane", "agent")
    for answer in (send(removed, "heartbeat"), send(removed, "request", target_capability="plain.echo")):
        assert refusal(answer) == (404, "agent_not_found")
        assert "register again" in answer.text and "plain" not in answer.text
