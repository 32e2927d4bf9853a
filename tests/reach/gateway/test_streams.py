"""Streams, from each kind of agent to each kind of reader."""

import asyncio
import json
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import pytest

from reach import ReachClient, ReachError, submit_task
from reach.local.listening import free_port
from reach.local.supervisor import reach
from reach.testing import Answer, eventually
from reach_tasks.ledger import keys
from reach_tasks.lifecycle import managing, reading

HERE = Path(__file__).parent
MIB = 2**20
ODD = ["Hel", "", "two\nlines\u2028\x85", {"city": "北京", "big": 2**70}, [], None, 1.0]
pytestmark = pytest.mark.usefixtures("stack")


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("remote", "remote")
    bare.start(retry_policy={"backoff_base_ms": 1}, circuit_breaker={"failure_threshold": 1000})
    bare.first_gateway = bare.gateway()
    bare.writer = bare.python_agent("streaming_agents:Writer", 50, HERE)
    bare.python_agent("streaming_agents:Caller", 1, HERE)
    token = bare.holder("served", "agent", offers=["served.*"], may_call=["write"]).token
    bare.run(["env", f"REACH_TOKEN={token}", *reach("serve", "streaming_agents:Served")], "serve", HERE)
    eventually(lambda: "served" in bare.ledger.fleet.fresh().cards, 60)
    [bare.serving] = bare.workers("served")
    return bare


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@pytest.fixture
def redis(stack):
    return stack.ledger.server.client()


def shown(events, step="main"):
    chunks = []
    for event in events:
        if event.get("step_id") == step:
            chunks = [*chunks, event["data"]] if event["type"] == "chunk" else []
    return chunks


def run(capability, **params):
    *events, end = submit_task.delay(capability, params).stream(timeout=60)
    return events, end["task"]


def sent(http, url, **headers):
    with http.stream("GET", url, headers=headers) as response:
        assert response.status_code == 200
        for line in response.iter_lines():
            if line.startswith("id: "):
                event_id = line[4:]
            elif line.startswith("data: "):
                yield json.loads(line[6:]) | {"id": event_id}


def events_of(*named):
    text = "".join(f"event: {name}\r\ndata: {data}\r\n\r\n" for name, data in named)
    return Answer(body=text.encode(), headers={"Content-Type": "Text/Event-Stream; charset=utf-8"})


def test_every_reader_gets_the_same_events(stack):
    handle = submit_task.delay("write", {"before": ODD})
    events = list(handle.stream(timeout=60))
    assert events[:-1] == [{"type": "chunk", "step_id": "main", "data": data} for data in ODD]
    assert events[-1] == {"type": "end", "task": handle.get()}

    async def collect(each):
        return [event async for event in each]

    assert asyncio.run(collect(handle.stream_async())) == events
    assert list(ReachClient(stack.gateway_url, stack.admin_token).stream(handle.id)) == events
    assert shown(sent(stack.admin, f"/v1/tasks/{handle.id}/stream")) == ODD
    assert "北京" not in str(reading.events(stack.ledger, handle.id))


def test_a_reader_resumes_after_any_event(stack):
    handle = submit_task.delay("count", {"to": 3000})
    url = f"/v1/tasks/{handle.id}/stream"
    events = list(sent(stack.admin, url))
    assert shown(events) == list(range(3000))
    for place in (0, 1, 255, 256, 257, 1500, 2999):
        assert list(sent(stack.admin, url, **{"Last-Event-ID": events[place]["id"]})) == events[place + 1 :]
    assert stack.admin.get(url, headers={"Last-Event-ID": "+"}).json()["error"]["code"] == "invalid_params"


def test_a_timeout_leaves_the_task_going_and_nothing_subscribed(stack, gate, redis):
    handle = submit_task.delay("write", {"before": ["a"], "gate": str(gate)})
    client = ReachClient(stack.gateway_url, stack.admin_token)
    for events in (handle.stream(timeout=0.5), client.stream(handle.id, timeout=0.5)):
        with pytest.raises(TimeoutError):
            list(events)
    eventually(lambda: not redis.pubsub_channels(f"{keys.EVENTS}*"))
    gate.touch()
    assert handle.get(timeout=60)["result"] == 1
    with pytest.raises(ReachError, match="task_not_found"):
        next(client.stream("unknown"))


def test_a_retry_resets_and_frees_what_was_streamed(gate):
    handle = submit_task.delay("write", {"before": ["a"], "after": ["b"], "gate": str(gate), "fails": 1})
    events = handle.stream(timeout=60)
    assert next(events)["data"] == "a"
    gate.touch()
    rest = list(events)
    assert rest[0] == {"type": "reset", "step_id": "main"} and shown(rest) == ["a", "b"]
    assert [event["type"] for event in handle.stream()] == ["reset", "chunk", "chunk", "end"]


def test_a_reset_leaves_other_steps_alone():
    steps = [
        {"id": "a", "capability": "write", "params": {"before": [1, 2], "fails": 2}},
        {"id": "b", "capability": "write", "params": {"before": [3, 4]}},
    ]
    handle = submit_task.delay(steps=steps)
    for events in (list(handle.stream(timeout=60)), list(handle.stream())):
        assert (shown(events, "a"), shown(events, "b")) == ([1, 2], [3, 4])


def test_a_failure_ends_the_stream_and_a_retry_opens_it_again(stack):
    events, task = run("write", before=["a"], after=["b"], fails=4)
    assert (shown(events), task["status"]) == (["a"], "FAILED")
    managing.retry(stack.ledger, task["task_id"], "test")
    *events, end = submit_task.AsyncResult(task["task_id"]).stream(timeout=60)
    assert (shown(events), end["task"]["status"]) == (["a", "b"], "SUCCEEDED")


def test_a_stream_is_kept_an_hour_and_erased_with_its_task(stack, redis):
    kept, erased, silent = (run("write", before=before)[1]["task_id"] for before in (["a"], ["a"], []))
    assert 3500 < redis.ttl(keys.STREAM + kept) <= 3600
    managing.delete(stack.ledger, erased)
    assert not redis.exists(keys.STREAM + erased, keys.STREAM + silent)
    redis.delete(keys.STREAM + kept)
    assert [event["type"] for event in submit_task.AsyncResult(kept).stream(timeout=60)] == ["end"]


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [
        ([[MIB] * 4], [MIB] * 4),
        ([[MIB] * 3 + [MIB + 1, 5]], [MIB] * 3),
        ([[5, 5 * MIB, 5]], [5]),
        ([[MIB] * 5, [MIB] * 3, [MIB] * 4], [MIB] * 4),
    ],
)
def test_past_4_mib_readers_have_a_prefix(stack, sizes, kept):
    events, task = run("flood", sizes=sizes)
    assert [len(chunk) + 2 for chunk in shown(events)] == kept
    assert shown(sent(stack.admin, f"/v1/tasks/{task['task_id']}/stream")) == shown(events)
    assert task["result"] == "done" and bool(task["warnings"]) == (kept != sizes[-1])


def test_what_json_cannot_hold_is_refused_by_name():
    assert "chunk.when is a set" in run("misuse")[1]["error"]["message"]


def test_an_http_agent_streams(stack):
    whole = [("chunk", 0), ("reset", "null"), ("ping", "x"), ("chunk", '{"a":\ndata: 1}'), ("chunk", r'"\ud83d"')]
    stack.fakes["remote"].answers(events_of(("chunk", '"cut off"')), events_of(*whole, ("reply", '{"result": 7}')))
    events, task = run("remote")
    assert (shown(events), task["result"], task["steps"]["main"]["attempts"]) == ([{"a": 1}, "\ud83d"], 7, 2)
    assert shown(sent(stack.admin, f"/v1/tasks/{task['task_id']}/stream")) == shown(events)
    stack.fakes["remote"].answers(events_of(("chunk", "plain words"), ("reply", '{"result": 7}')))
    assert "`chunk` event is not JSON" in run("remote")[1]["error"]["message"]


@pytest.mark.parametrize("caller", ["caller", "served"])
def test_a_call_passes_its_chunks_on_through_retries_of_either(caller, gate):
    params = {"before": ["a"], "after": ["b"], "fails": 1, "gate": str(gate)}
    events = submit_task.delay(f"{caller}.relay", {"params": params, "fails": 1}).stream(timeout=60)
    first = list(islice(events, 2))
    assert shown(first) == ["(", "a"]
    gate.touch()
    *rest, end = events
    assert (shown(first + rest), end["task"]["result"]) == (["(", "a", "b", ")"], 2)
    assert shown(run(f"{caller}.relay", params=params, stream=False)[0]) == ["(", ")"]
    assert run(f"{caller}.relay", params=params | {"fails": 99})[1]["status"] == "FAILED"


def test_a_served_run_that_is_joined_streams_from_its_start(stack, gate):
    events = submit_task.delay("served.write", {"gate": str(gate)}).stream(timeout=60)
    assert next(events)["data"] == "a"
    stack.kill(stack.serving)
    [stack.serving] = stack.workers("served")
    assert [event.get("data") for event in islice(events, 2)] == [None, "a"]
    gate.touch()
    last, end = events
    assert (last["data"], end["task"]["result"]) == ("b", 1)


def test_a_stale_attempt_adds_nothing(stack, gate):
    handle = submit_task.delay("write", {"before": ["a"], "after": ["b"], "gate": str(gate)})
    assert next(handle.stream(timeout=60))["data"] == "a"
    progress, [step] = stack.ledger.tasks.with_steps(handle.id, ["main"])
    stack.kill(stack.writer)
    stack.writer = stack.python_agent("streaming_agents:Writer", 50, HERE)
    eventually(lambda: reading.get_task(stack.ledger, handle.id)["steps"]["main"]["attempts"] == 2)
    late = stack.ledger.streams.add(progress.task.id, step, [b'"late"'], run=0, first=1, overflows=False, digest=None)
    gate.touch()
    assert late is None and shown(handle.stream(timeout=60)) == ["a", "b"]


def test_a_ticket_opens_one_stream_until_its_token_is_revoked(stack, gate, redis):
    shop, other = stack.holder("shop"), stack.holder("other")
    task_id = shop.submit("write", {"before": ["a"], "after": ["secret"], "gate": str(gate)})
    assert {
        other.post(f"/v1/tasks/{task_id}/ticket").status_code,
        other.get(f"/v1/tasks/{task_id}/stream").status_code,
    } == {404}
    url = shop.post(f"/v1/tasks/{task_id}/ticket").json()["url"]
    secret = url.rpartition("/")[2]
    assert stack.http(secret).get(f"/v1/tasks/{task_id}").status_code == 401
    assert "Last-Event-ID" in stack.stranger.options(url).headers["Access-Control-Allow-Headers"]
    readers = [sent(stack.stranger, url), sent(shop, f"/v1/tasks/{task_id}/stream")]
    assert [next(reader)["data"] for reader in readers] == ["a", "a"]
    stack.admin.delete("/v1/tokens/shop").raise_for_status()
    gate.touch()
    assert [list(reader) for reader in readers] == [[], []]
    refusal = stack.stranger.get(url)
    assert (refusal.status_code, refusal.headers["Access-Control-Allow-Origin"]) == (401, "*")
    assert secret not in stack.log_of(stack.first_gateway) + str(redis.keys())


def test_a_ticket_shows_little_of_a_failure_and_ends_with_the_first_token(stack):
    task_id = stack.admin.submit("misuse")
    url = stack.admin.post(f"/v1/tasks/{task_id}/ticket").json()["url"]
    [end] = sent(stack.stranger, url)
    assert end["task"] == {"status": "FAILED", "result": None, "error": {"code": "invalid_params"}}
    stack.configure(admin_token="another-first-token")
    gateway = stack.gateway(port := free_port())
    stack.configure(admin_token=stack.admin_token)
    assert stack.http(None, port).get(url.removeprefix(stack.gateway_url)).status_code == 401
    stack.kill(gateway)


def test_readers_share_a_connection_and_a_gateway_follows_only_their_tasks(stack, gate, redis):
    followed, _ = (stack.admin.submit("write", {"before": ["a"], "after": ["b"], "gate": str(gate)}) for _ in "12")
    before = len(redis.client_list())
    with ExitStack() as readers:
        streams = [sent(stack.admin, f"/v1/tasks/{followed}/stream") for _ in range(60)]
        assert {next(each)["data"] for each in streams} == {"a"}
        for each in streams:
            readers.callback(each.close)
        assert len(redis.client_list()) < before + 20
        assert redis.pubsub_channels(f"{keys.EVENTS}*") == [f"{keys.EVENTS}{followed}".encode()]
        gate.touch()
        assert {next(each)["data"] for each in streams} == {"b"}


def test_readers_go_on_through_restarts_of_the_gateway_and_redis(stack, gate):
    handle = submit_task.delay("write", {"before": ["a"], "after": ["b"], "gate": str(gate)})
    readers = [
        handle.stream(timeout=60),
        ReachClient(stack.gateway_url, stack.admin_token, patience=60).stream(handle.id),
    ]
    first = [next(reader) for reader in readers]
    stack.kill(stack.first_gateway)
    stack.kill(stack.redis)
    gate.touch()
    stack.start_redis()
    stack.first_gateway = stack.gateway()
    assert [shown([event, *reader]) for event, reader in zip(first, readers, strict=True)] == [["a", "b"]] * 2


def test_chunks_that_redis_has_lost_are_sent_again(stack, gate, redis):
    handle = submit_task.delay("write", {"before": ["a"], "gate": str(gate)})
    events = handle.stream(timeout=60)
    first = next(events)
    step = json.loads(redis.hget(keys.TASK + handle.id, "step:main"))
    del step["stream"]
    redis.hset(keys.TASK + handle.id, "step:main", json.dumps(step))
    redis.delete(keys.STREAM + handle.id)
    gate.touch()
    assert shown([first, *events]) == shown(handle.stream()) == ["a"]


def test_the_command_line_prints_text_as_it_comes(stack, gate):
    params = {"before": ["Hel", {"not": "text"}], "after": ["lo\x1b[2J"], "gate": str(gate), "fails": 1}
    process = stack.run(reach("submit", "write", "--params", json.dumps(params), "--wait"), "submit")
    eventually(lambda: "Hel" in stack.log_of(process))
    gate.touch()
    assert process.wait(60) == 0
    assert "[main starts again]\nHel" in (said := stack.log_of(process)) and "lo\\x1b[2J\nSUCCEEDED" in said
