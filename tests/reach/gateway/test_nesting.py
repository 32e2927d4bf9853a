"""Calls between agents. Each Python agent has a pool of one."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from reach import ReachClient, get_task, submit_task
from reach.testing import Answer, eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import managing, reading

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def stack(bare):
    bare.configure(max_hops=2)
    bare.agent("leaf", "leaf.work", may_call=["deep.*"])
    bare.agent("deep", ["deep.work", "secret.work"])
    bare.start(concurrency=12)
    bare.left = bare.python_agent("calling_agents:Left", concurrency=1, cwd=HERE)
    bare.python_agent("calling_agents:Right", concurrency=1, cwd=HERE)
    bare.gateway()
    bare.as_leaf = bare.holder("leaf", "agent")
    return bare


@pytest.fixture(autouse=True)
def leaf(stack):
    stack.fakes["leaf"].calls.clear()
    return stack.fakes["leaf"].answers(lambda call: call["params"])


def path(*capabilities):
    """The task in which each of these calls the next."""
    params = {"capability": capabilities[1], "params": path(*capabilities[1:])[1]} if capabilities[1:] else {}
    return capabilities[0], params


def run(capability, params=None, **options):
    return submit_task.delay(capability, params or {}, **options).get(timeout=90, propagate=False)


def test_a_nested_call_shares_the_trace_and_the_metadata(leaf):
    task = run(*path("left.call", "right.call", "leaf.work"), metadata={"region": "cn"})
    [call] = leaf.calls
    assert (task["result"], call["trace_id"], call["context"]["metadata"]) == ({}, task["trace_id"], {"region": "cn"})


def test_a_call_outside_may_call_is_final_and_keeps_its_code(stack):
    task = run(*path("left.call", "secret.work"))
    assert (task["error"]["code"], task["steps"]["main"]["attempts"]) == ("permission_denied", 1)
    assert stack.fakes["deep"].calls == []


def test_a_call_back_along_the_path_is_refused_and_names_it():
    said = run(*path("left.call", "right.call", "left.call"))["result"]
    assert said.startswith("call_cycle") and "left → right → left" in said


def test_an_http_agent_nests_a_call_by_its_traceparent_up_to_the_hop_limit(stack, leaf):
    def call_on(call):
        headers = {"traceparent": call.headers["traceparent"]}
        return stack.as_leaf.post("/v1/tasks?wait=60", json={"capability": "deep.work"}, headers=headers).json()

    leaf.answers(call_on)
    task = run(*path("left.call", "leaf.work"))
    assert (task["result"]["status"], task["result"]["trace_id"]) == ("SUCCEEDED", task["trace_id"])
    assert call_on(leaf.calls[0])["error"]["code"] == "cancelled"
    refusal = run(*path("left.call", "right.call", "leaf.work"))["result"]["error"]
    assert refusal["code"] == "max_hop_exceeded" and "left → right → leaf" in refusal["message"]


def test_a_retried_parent_rejoins_the_calls_that_it_has_made(leaf):
    receipts = itertools.count(1)
    leaf.answers(lambda call: next(receipts))
    task = run("left.pay")
    assert (task["result"], task["steps"]["main"]["attempts"], len(leaf.calls)) == ([1, 2], 2, 2)


def test_a_parent_that_is_killed_rejoins_a_call_that_is_still_running(stack, leaf):
    go = threading.Event()
    leaf.answers(lambda call: go.wait(60))
    parent = submit_task.delay(*path("left.call", "leaf.work"))
    eventually(lambda: leaf.calls)
    for host in psutil.Process(stack.left.pid).children():
        host.kill()
    eventually(lambda: get_task(parent.id)["steps"]["main"]["attempts"] == 2)
    go.set()
    assert (parent.get(timeout=90)["result"], len(leaf.calls)) == (True, 1)


def test_retrying_a_parent_runs_again_the_call_that_failed(leaf):
    leaf.answers(Answer(status=400), "mended")
    task = run(*path("left.call", "leaf.work"))
    assert task["status"] == "FAILED"
    managing.retry(open_ledger(), task["task_id"], "ann")
    assert reading.wait_for(open_ledger(), task["task_id"], 90)["result"] == "mended"


@pytest.mark.parametrize(("code", "options"), [("cancelled", {}), ("deadline_exceeded", {"deadline_ms": 3000})])
def test_a_cancel_and_a_deadline_reach_the_nested_call(stack, leaf, code, options):
    leaf.answers(Answer(status=202))
    parent = submit_task.delay("leaf.work", {}, **options)
    [call] = eventually(lambda: leaf.calls)
    stack.fakes["deep"].answers(Answer(status=202), "done")
    headers = {"traceparent": call.headers["traceparent"]}
    child = stack.as_leaf.post("/v1/tasks", json={"capability": "deep.work"}, headers=headers).json()
    if not options:
        parent.revoke()
    if "task_id" in child:  # on a slow machine the deadline may pass first, and the call is then refused
        assert stack.wait(child["task_id"])["error"]["code"] == code
    else:
        assert options and child["error"]["code"] == "cancelled"


def test_two_full_pools_that_call_each_other_do_not_deadlock(leaf):
    both_full = threading.Barrier(2)
    leaf.answers(lambda call: both_full.wait(60))
    tasks = [
        submit_task.delay(f"{one}.meet", {"capability": f"{other}.echo"})
        for one, other in [("left", "right"), ("right", "left")] * 2
    ]
    assert [task.get(timeout=120)["result"] for task in tasks] == [1, 2, 1, 2]


def test_async_calls_all_run_at_once(leaf):
    together = threading.Barrier(12)
    leaf.answers(lambda call: (together.wait(60), call["params"]["n"])[1])
    assert run("right.many", {"count": 12})["result"] == list(range(12))


def test_a_cancel_stops_every_python_agent_on_the_path_and_frees_its_slot(stack, leaf):
    leaf.answers(Answer(status=202))
    parent = submit_task.delay(*path("left.call", "right.call", "leaf.work"))
    [call] = eventually(lambda: leaf.calls)
    parent.revoke()
    assert stack.wait(call["task_id"])["error"]["code"] == "cancelled"
    assert stack.stranger.post(call["reply_to"], json={"result": "late"}).status_code == 409
    assert run("left.call", {"capability": "right.echo", "params": {"n": 3}})["result"] == 3


def test_a_mistyped_call_suggests_only_what_its_agent_may_call():
    assert run(*path("left.call", "secret.wrok"))["error"]["code"] == "permission_denied"
    message = run(*path("left.call", "leaf.secret.work"))["error"]["message"]
    assert "did you mean leaf.work?" in message and "or secret.work" not in message


def test_a_client_whose_http_library_forwards_the_traceparent_rejoins_its_call(stack, leaf):
    """As OpenTelemetry's instrumentation of httpx does."""

    def pay(call):
        with ReachClient(stack.gateway_url, stack.as_leaf.token) as client:
            client._gateway.headers["traceparent"] = call.headers["traceparent"]
            receipt = client.call("deep.work")
        return receipt if call["attempt"] > 1 else Answer(status=503)

    stack.fakes["deep"].answers("first receipt", "second receipt")
    leaf.answers(pay)
    assert run("leaf.work")["result"] == "first receipt"


def test_a_message_sent_many_times_at_once_is_one_call(stack, leaf):
    leaf.answers(Answer(status=202))
    parent = submit_task.delay("leaf.work", {})
    [call] = eventually(lambda: leaf.calls)

    def send(message_id):
        headers = {"traceparent": call.headers["traceparent"], "Reach-Message-Id": message_id}
        return stack.as_leaf.post("/v1/tasks", json={"capability": "deep.work"}, headers=headers).json()["task_id"]

    with ThreadPoolExecutor(8) as threads:
        assert [len(set(threads.map(send, [f"m-{n}"] * 8))) for n in range(5)] == [1] * 5
    assert len({send(f"m-{n}") for n in range(5)}) == 5
    parent.revoke()


def test_a_session_id_that_an_agent_passes_on_does_not_mix_its_callers(stack, leaf, cli):
    leaf.answers(lambda call: Answer(body={"result": call["context"]["state"], "state": call["params"]}))
    ann, bo = stack.holder("ann"), stack.holder("bo")
    ann.run("left.chat", {"card": "4111"}, session_id="s-1")
    assert bo.run("left.chat", session_id="s-1")["result"] == {}
    assert ann.run("left.chat", session_id="s-1")["result"] == {"card": "4111"}
    assert cli.json("context", "dump", "ann/s-1")["state"] == {"card": "4111"}


def test_a_fallback_agent_follows_the_call_that_it_rejoins_and_no_other_agent_can(stack, leaf):
    stack.agent("spare", "leaf.work", may_call=["deep.*"])
    stack.apply(routes=[{"capability": "leaf.work", "targets": ["leaf"], "fallback": ["spare"]}])
    stack.workers("spare")
    as_spare, calls = stack.holder("spare", "agent"), []

    def call_on(http, call):
        headers = {"traceparent": call.headers["traceparent"]}
        calls.append(http.post("/v1/tasks", json={"capability": "deep.work"}, headers=headers).json()["task_id"])
        return http.get(f"/v1/tasks/{calls[-1]}?wait=60").json()

    stack.fakes["deep"].answers("first receipt", "second receipt")
    leaf.answers(lambda call: Answer(body=call_on(stack.as_leaf, call), status=400))
    stack.fakes["spare"].answers(lambda call: call_on(as_spare, call))
    assert run("leaf.work")["result"].get("result") == "first receipt"
    assert stack.holder("deep", "agent").get(f"/v1/tasks/{calls[0]}").status_code == 404
