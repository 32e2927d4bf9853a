"""Long polls, event streams and `ReachClient`, also while a gateway or Redis is away."""

import asyncio
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from reach import ReachClient, ReachError
from reach.local.listening import free_port
from reach.testing import Answer, eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import reading

gates = {}


def behind_a_gate(call):
    gates[call["params"]["gate"]].wait(90)
    return "through"


@pytest.fixture(scope="module")
def stack(bare):
    def answer(call):
        if call["intent"] == "gated":
            return behind_a_gate(call)
        return Answer(status=400) if call["intent"] == "refuse" else call["params"]

    bare.agent("a", ["echo", "gated", "refuse"], answer, timeout_ms=120_000)
    bare.start(concurrency=8)
    bare.first_gateway = bare.gateway()
    return bare


@pytest.fixture
def gate(request):
    """Holds the calls that are sent its `params`."""
    gate = gates[request.node.name] = threading.Event()
    gate.params = {"gate": request.node.name}
    yield gate
    gate.set()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(60) as threads:
        yield threads


def stream(http, task_id, after=0):
    with http.stream("GET", f"/v1/tasks/{task_id}/events", headers={"Last-Event-ID": str(after)}) as response:
        yield from (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def running(stack, gate):
    """The id of the task that stands at the gate."""
    return eventually(lambda: [call["task_id"] for call in stack.fakes["a"].calls if call["params"] == gate.params])[0]


def test_a_wait_ends_with_the_task_or_with_its_time(stack, gate):
    task = {"capability": "gated", "params": gate.params, "idempotency_key": "wait"}
    early = stack.admin.post("/v1/tasks?wait=0.2", json=task)
    assert (early.status_code, early.json()["result"]) == (202, None)
    assert stack.admin.get(early.headers["Location"], params={"wait": 0.1}).json()["ended_at"] is None
    threading.Timer(0.2, gate.set).start()
    for _ in range(2):  # a repeat waits for the first task, whether or not that has ended
        done = stack.admin.post("/v1/tasks?wait=3600", json=task)
        assert (done.status_code, done.json()["result"]) == (200, "through")
        assert done.headers["Location"] == early.headers["Location"]


def test_events_resume_from_any_point_and_close_at_the_end(stack, gate):
    task_id, seen = stack.admin.submit("gated", gate.params), []
    for event in stream(stack.admin, task_id):
        seen.append(event)
        if event["type"] == "started":
            gate.set()
    assert seen == reading.events(open_ledger(), task_id) and seen[-1]["type"] == "task_ended"
    for after in range(len(seen) + 1):
        assert list(stream(stack.admin, task_id, after)) == seen[after:]


def test_a_revoked_token_gets_no_more_of_what_it_was_waiting_for(stack, gate, threads):
    leaver = stack.holder("leaver")
    poll = threads.submit(leaver.run, "gated", gate.params)
    events = stream(leaver, running(stack, gate))
    assert "started" in (event["type"] for event in events)
    stack.admin.delete("/v1/tokens/leaver").raise_for_status()
    threading.Timer(1.1, gate.set).start()
    assert poll.result()["error"]["code"] == "unauthenticated"
    assert list(events) == []


def test_many_waiters_share_a_few_redis_connections(stack, gate, threads):
    path, gateway = f"/v1/tasks/{stack.admin.submit('gated', gate.params)}?wait=60", stack.first_gateway
    polls = [threads.submit(stack.admin.get, path) for _ in range(60)]
    sockets = psutil.Process(gateway.pid).net_connections
    eventually(lambda: sum(each.laddr.port == stack.gateway_port for each in sockets()) > 60)
    assert sum(bool(each.raddr) and each.raddr.port == stack.redis_port for each in sockets()) < 20
    gate.set()
    assert {poll.result().json()["result"] for poll in polls} == {"through"}


def test_killing_one_of_two_gateways_in_mid_wait_loses_no_task_and_no_event(stack, gate, threads):
    port = free_port()
    second, doomed = stack.gateway(port), stack.http(stack.admin_token, port)
    poll = threads.submit(doomed.run, "gated", gate.params, idempotency_key="two")
    task_id, seen = running(stack, gate), []
    with suppress(httpx.TransportError):
        for event in stream(doomed, task_id):
            seen.append(event)
            if event["type"] == "started":
                stack.kill(second)
    assert isinstance(poll.exception(), httpx.TransportError)
    gate.set()
    task = stack.admin.run("gated", gate.params, idempotency_key="two")
    assert (task["task_id"], task["result"], task["steps"]["main"]["attempts"]) == (task_id, "through", 1)
    assert seen + list(stream(stack.admin, task_id, seen[-1]["id"])) == reading.events(open_ledger(), task_id)


def test_a_stopping_gateway_answers_its_waiters_and_the_client_sits_out_the_restart(stack, gate, threads):
    with ReachClient(stack.gateway_url, stack.admin_token, patience=60) as client:
        call = threads.submit(client.call, "gated", gate.params)
        first = running(stack, gate)
        poll = threads.submit(
            stack.admin.post, "/v1/tasks?wait=60", json={"capability": "gated", "params": gate.params}
        )
        eventually(lambda: sum(each["params"] == gate.params for each in stack.fakes["a"].calls) == 2)
        stack.first_gateway.terminate()
        assert poll.result().status_code == 202
        stack.first_gateway.wait()
        gate.set()
        stack.gateway()
        assert call.result() == "through"
    assert [each["task_id"] for each in stack.fakes["a"].calls if each["params"] == gate.params] == [
        first,
        poll.result().json()["task_id"],
    ]


def test_the_client_calls_submits_and_cancels(stack, gate):
    with ReachClient(stack.gateway_url + "/", stack.admin_token) as client:
        assert client.call("echo", {"city": "北京", "n": 2**63}) == {"city": "北京", "n": 2**63}
        assert client.get(client.submit("echo", {"n": 1})["task_id"], wait=60)["result"] == {"n": 1}
        with pytest.raises(TimeoutError):
            client.call("gated", gate.params, timeout=0.2)
        assert client.cancel(running(stack, gate))["status"] == "TERMINATED"


def test_the_async_client_makes_many_calls_at_once_on_any_loop(stack):
    client = ReachClient(stack.gateway_url, stack.admin_token)

    async def calls():
        return await asyncio.gather(*(client.call_async("echo", {"n": n}) for n in range(10)))

    assert asyncio.run(calls()) == asyncio.run(calls()) == [{"n": n} for n in range(10)]
    with pytest.raises(ReachError, match="agent_failed") as failure:
        asyncio.run(client.call_async("refuse"))
    assert failure.value.task["status"] == "FAILED"


def test_the_client_says_what_is_wrong(stack):
    other_server = stack.fake("other", Answer(body=b"<html>")).url
    for url, token, capability, params, hint in (
        (stack.gateway_url, stack.admin_token, "eco", {}, "capability_not_found.*echo"),
        (stack.gateway_url, stack.admin_token, "echo", {"a": {1}}, r"invalid_params: params\.a"),
        (stack.gateway_url, "wrong", "echo", {}, "unauthenticated"),
        (other_server, "any", "echo", {}, "not as a gateway would"),
        ("localhost", "any", "echo", {}, "http://"),
    ):
        with pytest.raises(ReachError, match=hint), ReachClient(url, token, patience=0) as client:
            client.call(capability, params)


@pytest.mark.parametrize("how", ["frozen", "killed"])
def test_without_redis_it_answers_503_and_then_recovers(stack, gate, threads, how):
    producer = stack.holder(how)
    poll = threads.submit(producer.run, "gated", gate.params)
    task_id = running(stack, gate)
    stack.kill(stack.redis, signal.SIGSTOP if how == "frozen" else signal.SIGKILL)
    try:
        asked = [threads.submit(http.run, "echo", {"during": how}) for http in (stack.admin, producer) * 20]
        assert {each.result()["error"]["code"] for each in asked} == {"store_unavailable"}
        assert stack.stranger.get("/healthz").status_code == 200
        unready = stack.stranger.get("/readyz")
        assert unready.status_code == 503 and str(stack.redis_port) not in unready.text
    finally:
        stack.kill(stack.redis, signal.SIGCONT) if how == "frozen" else stack.start_redis()
    gate.set()
    assert (poll.result()["task_id"], poll.result()["result"]) == (task_id, "through")
    assert producer.run("echo", {"after": how})["result"] == {"after": how}
    assert not [call for call in stack.fakes["a"].calls if "during" in call["params"]]


def test_an_event_names_the_steps_before_its_own(stack):
    steps = [{"id": "a", "capability": "echo"}, {"id": "b", "capability": "echo", "depends_on": ["a"]}]
    lines = stack.admin.get(f"/v1/tasks/{stack.admin.submit(None, steps=steps)}/events").text.splitlines()
    events = [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]
    assert {(each["step_id"], *each["previous_step_ids"]) for each in events} == {(None,), ("a",), ("b", "a")}
