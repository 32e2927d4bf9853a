"""`POST /v1/tasks/batch`, and the two clients."""

import asyncio
import inspect
import signal

import pytest

from reach import AsyncReachClient, ReachClient, ReachError, submit_task
from reach.gateway import batches
from reach.testing import Answer
from reach_tasks.ledger.reads import Reads
from reach_tasks.lifecycle.task_record import Origin


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("bot", ["echo", "secret.echo"])
    bare.agent("caller", "ask", may_call=["echo"])
    bare.start(concurrency=16, retry_policy={"backoff_base_ms": 10})
    bare.agent("idle", "unserved")
    bare.apply(retry_policy={"backoff_base_ms": 10})
    bare.configure(max_payload_bytes=100_000)
    bare.gateway()
    return bare


def jobs(*capabilities):
    return [{"capability": name, "params": {"n": n}} for n, name in enumerate(capabilities)]


def test_each_task_is_checked_by_itself_and_belongs_to_the_caller(stack):
    shop = stack.holder("shop", may_call=["ech*"])
    batch = [*jobs("echo", "secret.echo", "ech", "secret.ech"), {"capability": "echo", "priority": 1}, None]
    first, *refused = shop.post("/v1/tasks/batch", json=batch).raise_for_status().json()
    codes = "permission_denied capability_not_found permission_denied invalid_params invalid_params"
    assert [each["error"]["code"] for each in refused] == codes.split()
    assert "secret" not in refused[1]["error"]["message"]
    assert shop.get(f"/v1/tasks/{first['task_id']}?wait=30").json()["result"] == {"n": 0}
    assert shop.post("/v1/tasks/batch", json=jobs("echo") * 1001).json()["error"]["code"] == "too_large"
    assert shop.post("/v1/tasks/batch", json={"tasks": []}).status_code == 422
    assert shop.post("/v1/tasks/batch", json=[]).json() == []
    assert len(shop.get("/v1/tasks").json()) == 1


def test_a_client_splits_a_batch_by_count_and_by_size(stack):
    large = [{"capability": "unserved", "params": {"text": "x" * size}} for size in [90_000] * 8 + [500_000]]
    with ReachClient(stack.gateway_url, stack.admin_token) as client:
        *tasks, too_large, not_json = client.submit_many([*jobs(*["unserved"] * 1100), *large, {"params": {"n": {1}}}])
    assert len({task["task_id"] for task in tasks}) == 1108
    assert (too_large.code, not_json.code) == ("too_large", "invalid_params")
    with ReachClient(stack.gateway_url, "wrong") as client, pytest.raises(ReachError, match="unauthenticated"):
        client.submit_many(jobs("echo"))


def test_a_batch_of_nested_calls_is_rejoined_by_a_retry(stack):
    token, seen = stack.holder("caller", "agent").token, []

    def ask(call):
        with ReachClient(stack.gateway_url, token) as client:
            tasks = client.submit_many(jobs("echo") * 2, traceparent=call.headers["traceparent"])
        seen.append([(task["task_id"], task["trace_id"]) for task in tasks])
        return {} if call["attempt"] > 1 else Answer(status=503)

    stack.fakes["caller"].answers(ask)
    parent = submit_task.delay("ask").get(timeout=30)
    assert seen[0] == seen[1] and len(set(seen[0])) == 2 and seen[0][0][1] == parent["trace_id"]


def test_the_async_client_has_every_method_of_the_plain_one(stack):
    for name, method in inspect.getmembers(ReachClient, inspect.isfunction):
        if not name.startswith("_"):
            assert inspect.signature(getattr(AsyncReachClient, name)).parameters == inspect.signature(method).parameters
    client = AsyncReachClient(stack.gateway_url, stack.admin_token)

    async def main():
        async with client:
            assert await asyncio.gather(*(client.call("echo", {"n": n}) for n in range(20))) == [
                {"n": n} for n in range(20)
            ]
            task, refused = await client.submit_many(jobs("echo", "no.such"))
            assert (await client.get(task["task_id"], wait=30))["result"] == {"n": 0}
            assert refused.code == "capability_not_found"
            assert (await client.cancel((await client.submit("unserved"))["task_id"]))["status"] == "TERMINATED"

    asyncio.run(main())
    asyncio.run(main())


def test_tasks_that_are_stored_but_cannot_be_read_are_named(stack, monkeypatch):
    read = Reads.documents
    monkeypatch.setattr(Reads, "documents", lambda *args: stack.kill(stack.redis, signal.SIGSTOP) or read(*args))
    try:
        answers = batches.submit(stack.ledger, jobs("echo", "echo"), Origin(), None, None)
    finally:
        stack.kill(stack.redis, signal.SIGCONT)
    assert all("is stored" in each["error"]["message"] for each in answers)
    assert [stack.wait(each["task_id"])["result"] for each in answers] == [{"n": 0}, {"n": 1}]


def test_a_client_that_reaches_no_gateway_says_what_it_never_sent(stack):
    with ReachClient(f"http://127.0.0.1:{stack.fake('closed').server_port}", "token", patience=0) as client:
        stack.fakes["closed"].close()
        outcomes = client.submit_many(jobs(*["echo"] * 1001))
    assert "may exist" in outcomes[999].message and "not sent" in outcomes[1000].message
