"""The official A2A client, calling real gateways."""

import json
import time
import uuid

import httpx
import pytest
import time_machine
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict
from pydantic import SecretStr

from reach import ReachError, submit_task
from reach.gateway.interop.a2a.tasks import load
from reach.testing import eventually
from reach_routing.fleet.access import DIRECT
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import reading
from reach_tasks.settings import settings

pytestmark = pytest.mark.anyio


class Peer:
    """A client whose requests go to the two gateways in turn."""

    def __init__(self, fleet, token):
        ports = [fleet.gateway_port, fleet.other_port]

        async def balance(request):
            ports.reverse()
            request.url = request.url.copy_with(port=ports[0])

        self.url, headers = fleet.gateway_url, {"Authorization": f"Bearer {token}"}
        self.http = httpx.AsyncClient(headers=headers, event_hooks={"request": [balance]}, timeout=90, verify=False)

    async def connect(self, version="1.0"):
        self.card = await A2ACardResolver(self.http, self.url).get_agent_card()
        [interface] = [each for each in self.card.supported_interfaces if each.protocol_version == version]
        card = types.AgentCard(supported_interfaces=[interface], capabilities=self.card.capabilities)
        self.plain = await create_client(card, ClientConfig(httpx_client=self.http, streaming=False))
        self.streaming = await create_client(card, ClientConfig(httpx_client=self.http))
        return self

    async def send(self, *parts, **fields):
        [reply] = [each async for each in self.plain.send_message(message(*parts, **fields))]
        return reply.task

    async def get(self, task):
        return await self.plain.get_task(types.GetTaskRequest(id=task.id))

    async def cancel(self, task):
        return await self.plain.cancel_task(types.CancelTaskRequest(id=task.id))

    def subscribe(self, task):
        return self.streaming.subscribe(types.SubscribeToTaskRequest(id=task.id))


def message(*parts, at_once=False, **fields):
    """A string is a text part, and a dict a data part."""
    written = [
        part
        if isinstance(part, types.Part)
        else ParseDict({"text" if isinstance(part, str) else "data": part}, types.Part())
        for part in parts
    ]
    return types.SendMessageRequest(
        message=types.Message(**{"message_id": str(uuid.uuid4())} | fields, role=types.Role.ROLE_USER, parts=written),
        configuration=types.SendMessageConfiguration(return_immediately=at_once),
    )


def call(capability, **params):
    return {"capability": capability, "params": params}


def state(holder):
    return types.TaskState.Name(holder.status.state).removeprefix("TASK_STATE_")


def said(holder):
    return holder.status.message.parts[0].text if holder.status.message.parts else ""


def result(task):
    assert state(task) == "COMPLETED", said(task)
    return MessageToDict(task.artifacts[0].parts[0].data)


def handover_id(task):
    return MessageToDict(task.status.message.parts[1].data)["handovers"][0]["handover_id"]


@pytest.fixture(scope="module")
def keys(started):
    started.control()
    return {"ann": started.token("ann"), "bo": started.token("bo"), "ops": started.token("ops", "operator")}


@pytest.fixture
async def peer(fleet, keys):
    made = []

    async def connect(name="ann", version="1.0"):
        made.append(Peer(fleet, keys.get(name, name)))
        return await made[-1].connect(version)

    yield connect
    for each in made:
        await each.http.aclose()


async def test_the_card_has_what_the_token_may_call(fleet, peer):
    card = (await peer()).card
    skills = {skill.id: skill for skill in card.skills}
    assert len(skills) == len(card.skills) and list(skills["trip"].tags) == ["workflow"]
    assert skills["天气.查询"].description == "查询天气"
    assert card.supported_interfaces[0].url == f"{fleet.gateway_url}/a2a"
    old = await (await peer()).http.get(
        f"{fleet.gateway_url}/.well-known/agent-card.json?A2A-Version=0.3",
        headers={"Host": "reach.example", "X-Forwarded-Proto": "https"},
    )
    assert old.json()["url"] == "https://reach.example/a2a"
    limited = await peer(fleet.token("limited", may_call=["weather.*"]))
    assert [skill.id for skill in limited.card.skills] == ["weather.query"]
    for asked in (call("pay.send"), call("weather.pay"), {"workflow": "order"}, {"workflow": "trip"}):
        with pytest.raises(errors.InvalidRequestError, match="permission_denied"):
            await limited.send(asked)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_text_is_a_request_and_data_names_a_skill(peer, version):
    ann = await peer(version=version)
    task = await ann.send("how warm is Paris?")
    assert result(task) == result(await ann.get(task)) == {"city": "Paris"}
    assert result(await ann.send(call("天气.查询", 城市="上海"))) == {"城市": "上海"}
    assert result(await ann.send({"workflow": "trip", "params": {"city": "Oslo", "days": 2}})) == {"days": 2}
    failed = await ann.send(call("refuse"))
    assert state(failed) == "FAILED" and "out of stock" in said(failed)


async def test_a_context_is_a_session_of_its_caller(peer):
    ann, bo = await peer("ann"), await peer("bo")
    first = await ann.send(call("remember", name="Ann"))
    second = await ann.send(call("remember"), context_id=first.context_id)
    assert second.context_id == first.context_id == result(second)["session_id"]
    assert result(second)["state"] == {"name": "Ann"} and len(result(second)["messages"]) == 2
    assert result(await bo.send(call("remember"), context_id=first.context_id))["state"] == {}
    assert result(await ann.send(call("remember")))["state"] == {}

    listed, token = [], ""
    while token or not listed:
        page = await ann.plain.list_tasks(
            types.ListTasksRequest(context_id=first.context_id, page_size=1, page_token=token)
        )
        listed, token = [*listed, *(task.id for task in page.tasks)], page.next_page_token
    assert listed == [second.id, first.id]


async def test_a_repeated_message_makes_no_second_task(fleet, peer):
    ann, bo = await peer("ann"), await peer("bo")
    first, again, theirs = [await each.send(call("pay.send", cents=5), message_id="m-1") for each in (ann, ann, bo)]
    assert first == again and theirs.id != first.id
    with pytest.raises(errors.InvalidParamsError, match="idempotency_conflict"):
        await ann.send(call("pay.send", cents=5), message_id="m-1", context_id="another")
    assert len(fleet.calls("pay.send")) == 2


async def test_an_agents_call_is_nested_in_its_attempt(fleet, peer):
    parent = await (await peer()).send(call("slow"), at_once=True)
    [attempt] = eventually(lambda: fleet.calls("slow"))
    agent = await peer(fleet.token("tools", "agent"))
    agent.http.headers["traceparent"] = attempt.headers["traceparent"]
    first, again = [await agent.send(call("later"), message_id="n-1", at_once=True) for _ in range(2)]
    assert first.id == again.id
    assert (
        reading.get_task(open_ledger(), first.id)["trace_id"] == reading.get_task(open_ledger(), parent.id)["trace_id"]
    )
    await (await peer()).cancel(parent)
    assert state(await agent.get(first)) == "CANCELED"


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_stream_can_be_dropped_and_taken_up_again(fleet, peer, version):
    ann = await peer(version=version)
    stream = ann.streaming.send_message(message(call("slow", n=1)))
    task = (await anext(stream)).task
    heard = [said((await anext(stream)).status_update) for _ in range(2)]
    assert heard == ["main: started on tools", "halfway"]
    await stream.aclose()

    stream = ann.subscribe(task)
    assert state((await anext(stream)).task) == "WORKING"
    fleet.release.set()
    *_, artifact, last = [event async for event in stream]
    assert MessageToDict(artifact.artifact_update.artifact.parts[0].data) == {"n": 1}
    assert state(last.status_update) == "COMPLETED"
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(ann.subscribe(task))


async def test_only_its_owner_sees_and_cancels_a_task(peer):
    ann, bo = await peer("ann"), await peer("bo")
    task = await ann.send(call("slow"), at_once=True)
    for attempt in (bo.get(task), bo.cancel(task), anext(bo.subscribe(task)), bo.send("hello", task_id=task.id)):
        with pytest.raises(errors.TaskNotFoundError):
            await attempt
    assert task.id not in [each.id for each in (await bo.plain.list_tasks(types.ListTasksRequest())).tasks]
    with pytest.raises(errors.UnsupportedOperationError, match="not waiting"):
        await ann.send("hello", task_id=task.id)
    assert state(await ann.cancel(task)) == "CANCELED"
    assert reading.get_task(open_ledger(), task.id)["status"] == "TERMINATED"
    with pytest.raises(errors.TaskNotCancelableError):
        await ann.cancel(task)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_chunks_are_updates_of_an_artifact(peer, version):
    named = [("chunk", "Hel"), ("chunk", {"n": 1}), ("reply", {"result": "whole"})]
    events = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in named)
    stream = (await peer(version=version)).streaming.send_message(message(call("echo", events=events)))
    updates = [event.artifact_update async for event in stream if event.HasField("artifact_update")]
    assert [(each.artifact.artifact_id, each.append, each.artifact.parts[0].text) for each in updates] == [
        ("stream:main", False, "Hel"),
        ("stream:main", True, ""),
        ("result", False, "whole"),
    ]
    assert MessageToDict(updates[1].artifact.parts[0].data) == {"n": 1}


async def test_an_approval_needs_an_operator_and_a_decision(fleet, peer):
    ann, ops = await peer("ann"), await peer("ops")
    *_, last = [event async for event in ann.streaming.send_message(message({"workflow": "order"}))]
    task = last.task if last.HasField("task") else await ann.get(types.Task(id=last.status_update.task_id))
    assert state(last.task if last.HasField("task") else last.status_update) == "INPUT_REQUIRED"
    yes = {"handover_id": handover_id(task), "decision": "resume", "params": {"cents": 7}}
    with pytest.raises(errors.InvalidRequestError, match="permission_denied"):
        await ann.send(yes, task_id=task.id)
    with pytest.raises(errors.InvalidParamsError, match="needs a decision"):
        await ops.send("no, never", task_id=task.id)
    other = await ann.send({"workflow": "order"})
    with pytest.raises(errors.InvalidParamsError, match="handover_not_found"):
        await ops.send(yes, task_id=other.id)
    assert not fleet.calls("pay.send")

    stream = ann.subscribe(task)
    await anext(stream)
    for _ in range(2):
        assert result(await ops.send(yes, task_id=task.id, message_id="yes")) == {"cents": 7}
    assert state([event async for event in stream][-1].status_update) == "COMPLETED"
    no = {"handover_id": handover_id(other), "decision": "reject", "reason": "too dear"}
    rejected = await ops.send(no, task_id=other.id)
    assert state(rejected) == "REJECTED" and "too dear" in said(rejected)
    assert len(fleet.calls("pay.send")) == 1


async def test_a_payment_that_succeeded_is_resumed_only_with_repeat(fleet, peer):
    ops, rule = await peer("ops"), {"action": "NEED_HANDOVER"}
    steps = [{"id": "pay", "capability": "pay.send", "require": "result.cents == 7", "on_fail": [rule]}]
    task = await ops.get(types.Task(id=submit_task.delay(steps=steps, params={"cents": 1}).id))
    fleet.wait(task.id, "NEED_HANDOVER")
    again = {"handover_id": handover_id(await ops.get(task)), "decision": "resume", "params": {"cents": 7}}
    with pytest.raises(errors.A2AError, match="already_happened"):
        await ops.send(again, task_id=task.id)
    assert result(await ops.send(again | {"repeat": True}, task_id=task.id)) == {"cents": 7}
    assert len(fleet.calls("pay.send")) == 2


async def test_words_answer_an_agents_question(peer):
    ann, ops = await peer("ann"), await peer("ops")
    task = await ann.send(call("ask", item="hat"))
    assert state(task) == "INPUT_REQUIRED" and "which colour?" not in str(task)
    assert "which colour?" in said(await ops.get(task))
    assert result(await ops.send("red", task_id=task.id)) == {"item": "hat", "request": "red"}


async def test_an_unclear_request_is_cleared_up_under_the_same_id(fleet, peer):
    ann = await peer()
    task = await ann.send("how warm is it?")
    assert state(task) == "INPUT_REQUIRED" and "needs_clarification" in said(task)
    stream = ann.subscribe(task)
    await anext(stream)
    for _ in range(2):
        assert state(await ann.send("outside", task_id=task.id, message_id="vague")) == "INPUT_REQUIRED"
    with pytest.raises(errors.InvalidRequestError, match="permission_denied"):
        await (await peer("ops")).send("in Paris", task_id=task.id)
    done = await ann.send("in Paris", task_id=task.id)
    assert (done.id, done.context_id, result(done)) == (task.id, task.context_id, {"city": "Paris"})
    assert fleet.fakes["model"].calls[-1]["messages"][-1]["content"] == "how warm is it?\noutside\nin Paris"
    assert await ann.get(task) == done
    assert state([event async for event in stream][-1].status_update) == "COMPLETED"
    listed = await ann.plain.list_tasks(types.ListTasksRequest(context_id=task.context_id))
    assert [each.id for each in listed.tasks] == [task.id]

    dropped = await ann.send("never mind")
    assert state(await ann.cancel(dropped)) == state(await ann.get(dropped)) == "CANCELED"
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await ann.send("in Paris", task_id=dropped.id)


async def test_an_unclear_request_stays_open_as_long_as_an_answer_would_be_kept(fleet, peer, monkeypatch, tmp_path):
    task = await (await peer()).send("how cold is it?")
    options = settings()
    with time_machine.travel(time.time() + 2 * options.keep_succeeded_s):
        with pytest.raises(ReachError, match="task_not_found"):
            load(fleet.ledger, task.id, DIRECT)
        monkeypatch.setitem(vars(options), "archive_url", SecretStr(f"sqlite:///{tmp_path}/archive.db"))
        assert load(fleet.ledger, task.id, DIRECT).is_unclear


async def test_json_that_a_data_part_would_change_travels_as_text(fleet, peer):
    ann = await peer()
    plain = {"whole": 3, "tenth": 0.1, "none": None, "list": [], "map": {}, "text": "\x00é😀"}
    assert result(await ann.send(call("echo", **plain))) == plain
    assert type(fleet.calls("echo")[0]["params"]["whole"]) is int
    for value in (2**63 + 1, 10**400, json.loads("[" * 60 + "]" * 60)):
        exact = types.Part(text=json.dumps(call("give", value=value)), media_type="application/json")
        [part] = (await ann.send(exact)).artifacts[0].parts
        assert (part.media_type, json.loads(part.text)) == ("application/json", value)
    deepest = json.loads('{"a":' * 24 + "1" + "}" * 24)
    assert result(await ann.send(call("give", value=deepest))) == deepest


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_files_pass_both_ways(peer, version):
    ann, file = await peer(version=version), {"raw": "aGk=", "filename": "a.txt"}
    assert result(await ann.send(call("echo"), types.Part(raw=b"hi", filename="a.txt"))) == {"files": [file]}
    assert state(await ann.send(types.Part(raw=b"hi"))) == "INPUT_REQUIRED"
    assert (await ann.send(call("give", value={"parts": [file]}))).artifacts[0].parts[0].raw == b"hi"


async def test_bad_messages_are_refused_and_never_logged(fleet, peer):
    ann = await peer()
    for part, error, words in (
        (types.Part(filename="s3cret"), errors.InvalidParamsError, "a part should have"),
        (call("weather.quer"), errors.InvalidParamsError, "did you mean weather.query"),
        (call("weather.query", town="s3cret"), errors.InvalidParamsError, "city"),
        ({"city": "s3cret"}, errors.InvalidParamsError, "send a text part"),
        (["s3cret"], errors.InvalidParamsError, "should be an object"),
        ("x" * 32_001, errors.InvalidParamsError, "REACH_MAX_REQUEST_CHARS"),
    ):
        with pytest.raises(error, match=words):
            await ann.send(part)
    for method, version in (("SendMessage", "1.0"), ("message/send", "0.3")) * 2:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": {"parts": "s3cret"}}}
        reply = await ann.http.post(f"{ann.url}/a2a", json=body, headers={"A2A-Version": version})
        assert reply.json()["error"]["code"] == -32602
    assert "s3cret" not in fleet.log_of(fleet.first_gateway)


async def test_an_agents_question_is_answered_by_the_tasks_owner(fleet, keys):
    ann = await Peer(fleet, keys["ann"]).connect()
    for answer, value in (("3", 3), ({"answer": 4}, 4)):
        asked = await ann.send(call("echo", schema={"type": "integer"}))
        assert (state(asked), said(asked)) == ("INPUT_REQUIRED", "How many?")
        with pytest.raises(errors.InvalidParamsError):
            await ann.send("a few", task_id=asked.id)
        assert result(await ann.send(answer, task_id=asked.id)) == {"value": value}
    await ann.http.aclose()
