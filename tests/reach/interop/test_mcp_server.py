"""The official MCP client, calling real gateways."""

import json
import re
import signal
import sys
from contextlib import asynccontextmanager

import anyio
import httpx
import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from reach import submit_task
from reach.local.listening import free_port, is_open
from reach.testing import eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.lifecycle import decisions, handovers, reading

pytestmark = pytest.mark.anyio
each_era = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])


@asynccontextmanager
async def connect(fleet, token=None, mode="auto", url=None, **headers):
    """Unless it is given a URL, its requests go to the two gateways in turn."""
    ports = [fleet.gateway_port, fleet.other_port]

    async def balance(request):
        ports.reverse()
        request.url = request.url.copy_with(port=ports[0])

    headers["Authorization"] = f"Bearer {token or fleet.admin_token}"
    hooks = {"request": [] if url else [balance]}
    async with (
        httpx2.AsyncClient(headers=headers, event_hooks=hooks, timeout=90, trust_env=False, verify=False) as http,
        Client(streamable_http_client(f"{url or fleet.gateway_url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def post(fleet, body, url=None, **headers):
    headers |= {"Authorization": f"Bearer {fleet.admin_token}", "Accept": "application/json, text/event-stream"}
    return httpx.post(url or f"{fleet.gateway_url}/mcp", content=body, headers=headers, timeout=90, verify=False)


async def until(probe):
    return await anyio.to_thread.run_sync(eventually, probe)


@each_era
async def test_capabilities_and_workflows_are_tools(fleet, mode):
    async with connect(fleet, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        weather, trip = tools["weather_query"], tools["trip"]
        assert (weather.description, weather.input_schema["required"]) == ("The weather now", ["city"])
        assert weather.output_schema["properties"] == {"city": {"type": "string"}}
        assert trip.input_schema["properties"] == {"city": {"type": "string"}, "days": {}}
        assert trip.input_schema["required"] == ["city"]
        assert tools["order"].annotations.destructive_hint and weather.annotations is None

        for name in ("weather_query", "weather.query", "WEATHER.today"):
            assert (await client.call_tool(name, {"city": "北京"})).structured_content == {"city": "北京"}
        assert (await client.call_tool("trip", {"city": "Oslo", "days": 2})).structured_content == {"days": 2}

        assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in tools)
        [chinese] = [tool for tool in tools.values() if tool.title == "天气.查询"]
        for name in (chinese.name, chinese.title):
            assert (await client.call_tool(name, {"城市": "上海"})).structured_content == {"城市": "上海"}
        assert len(fleet.calls("天气.查询")) == 2

        [namesake] = [tool.name for tool in tools.values() if tool.title == "echo" and tool.name != "echo"]
        assert (await client.call_tool(namesake)).content[0].text == "the workflow"


@each_era
async def test_json_passes_unchanged(fleet, mode):
    odd = {"big": 2**63 + 1, "tenth": 0.1, "one": 1.0, "none": None, "list": [], "map": {}, "text": "\x00é😀"}
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    async with connect(fleet, mode=mode) as client:
        result = await client.call_tool("echo", odd)
        assert repr(result.structured_content) == repr(json.loads(result.content[0].text)) == repr(odd)
        result = await client.call_tool("give", {"value": [1, None]})
        assert result.content[0].text == "[1,null]"
        assert result.structured_content == (None if mode == "legacy" else [1, None])
        extreme = {"long": 10**400, "deep": json.loads("[" * 60 + "]" * 60)}
        assert (await client.call_tool("echo", extreme)).structured_content == extreme
        [block] = (await client.call_tool("give", {"value": {"content": [image]}})).content
        assert (block.type, block.data) == ("image", "AAAA")
        text, block = (await client.call_tool("give", {"value": {"width": 1, "content": [image]}})).content
        assert (text.text, block.type) == ('{"width":1}', "image")


async def test_refusals_and_failures_are_results_that_a_model_can_read(fleet):
    async with connect(fleet) as client:
        for name, arguments, meta, said in (
            ("weather.query", {}, None, "invalid_params: "),
            ("refuse", {}, None, "out of stock"),
            ("echo", {"text": "x" * 100_001}, None, "REACH_MAX_PAYLOAD_BYTES"),
            ("echo", {}, {"reach": {"sesion_id": "s"}}, "did you mean session_id"),
            ("echo", {}, {"reach": {"capability": "pay.send"}}, "_meta.reach"),
        ):
            result = await client.call_tool(name, arguments, meta=meta)
            assert result.is_error and said in result.content[0].text
        with pytest.raises(MCPError, match=r"did you mean weather_query"):
            await client.call_tool("weather.quer")
    assert not fleet.calls("echo") and not fleet.calls("pay.send")


async def test_a_token_sees_and_calls_only_what_it_may(fleet):
    async with connect(fleet, fleet.token("limited", may_call=["weather.*"])) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["weather_query"]
        with pytest.raises(MCPError, match="there is no tool"):  # an alias of pay.send
            await client.call_tool("weather.pay")
        for name in ("pay.send", "trip", "pay.sen"):
            with pytest.raises(MCPError, match="permission_denied"):
                await client.call_tool(name, {"city": "Oslo"})
        task_id = (await client.call_tool("weather.query", {"city": "Oslo"})).meta["reach"]["task_id"]
    assert [row["task_id"] for row in open_ledger().search.all(Filter(owner="limited"))] == [task_id]


async def test_an_agents_call_is_nested_in_the_attempt_that_its_meta_names(fleet):
    parent = submit_task.delay("slow")
    [attempt] = await until(lambda: fleet.calls("slow"))
    meta = {name: attempt.headers[name] for name in ("traceparent", "tracestate")}

    async def call():
        assert "cancelled" in (await client.call_tool("later", meta=meta)).content[0].text

    async with connect(fleet, fleet.token("tools", "agent")) as client, anyio.create_task_group() as calls:
        calls.start_soon(call)
        [child] = await until(lambda: list(open_ledger().search.all(Filter(owner="agent:tools"))))
        assert child["trace_id"] == attempt["trace_id"]
        parent.revoke()


@each_era
async def test_progress_arrives_while_the_tool_runs(fleet, mode):
    heard = []

    async def hear(progress, total, message):
        heard.append((progress, message))
        if message == "halfway":
            fleet.release.set()

    async with connect(fleet, mode=mode) as client:
        assert not (await client.call_tool("slow", progress_callback=hear)).is_error
    assert [message for _, message in sorted(heard)][:2] == ["main: started on tools", "halfway"]
    assert len(dict(heard)) == len(heard)


@each_era
async def test_a_cancelled_call_cancels_its_own_task_and_no_other(fleet, mode):
    async with connect(fleet, mode=mode) as one, connect(fleet, mode=mode) as other, anyio.create_task_group() as calls:
        calls.start_soon(other.call_tool, "slow")  # with the same token, and the same request id
        await until(lambda: fleet.calls("slow"))
        async with anyio.create_task_group() as given_up:
            given_up.start_soon(one.call_tool, "slow")
            kept, dropped = await until(lambda: len(slow := fleet.calls("slow")) == 2 and slow)
            given_up.cancel_scope.cancel()
        await until(lambda: reading.get_task(open_ledger(), dropped["task_id"])["status"] == "TERMINATED")
        fleet.release.set()
    assert reading.get_task(open_ledger(), kept["task_id"])["status"] == "SUCCEEDED"


async def test_a_call_that_needs_a_person_says_so_and_its_key_fetches_the_result(fleet):
    async def hear(*_):
        pass

    meta = {"reach": {"idempotency_key": "order-1"}}
    async with connect(fleet) as client:
        for progress in (None, hear):
            waiting = await client.call_tool("order", {"cents": 5}, progress_callback=progress, meta=meta)
            assert waiting.is_error and "waits for a person" in waiting.content[0].text
        [handover] = handovers.page(open_ledger(), 10)[0]
        assert handover["task_id"] == waiting.meta["reach"]["task_id"]
        decisions.resume(open_ledger(), handover["handover_id"], {}, "ops")
        assert (await client.call_tool("order", {"cents": 5}, meta=meta)).structured_content == {"cents": 5}
    assert len(fleet.calls("pay.send")) == 1


async def test_a_stopping_gateway_leaves_the_task_running(fleet):
    gateway = fleet.gateway(port := free_port())

    async def stop():
        await until(lambda: fleet.calls("slow"))
        fleet.kill(gateway, signal.SIGTERM)

    async with connect(fleet, url=f"http://127.0.0.1:{port}") as client, anyio.create_task_group() as group:
        group.start_soon(stop)
        result = await client.call_tool("slow")
    gateway.wait(30)
    fleet.release.set()
    assert result.is_error and fleet.wait(result.meta["reach"]["task_id"])["status"] == "SUCCEEDED"


@pytest.mark.parametrize("version", ["2025-03-26", "2025-06-18"])
def test_older_versions_are_spoken(fleet, version):
    def ask(method, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        return json.loads(post(fleet, body, **{"MCP-Protocol-Version": version}).text.partition("data:")[2])["result"]

    hello = ask("initialize", protocolVersion=version, capabilities={}, clientInfo={"name": "old", "version": "1"})
    assert hello["protocolVersion"] == version
    assert ask("tools/call", name="echo", arguments={"n": 1})["content"][0]["text"] == '{"n":1}'


def test_bad_requests_are_refused_and_never_logged(fleet):
    ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    assert post(fleet, ping).status_code == 200
    assert post(fleet, ping, Origin="http://elsewhere.example").status_code == 403
    assert post(fleet, iter([b" " * 500_000])).json()["error"]["code"] == "too_large"
    for body in ("", "{", "[" * 5000, '{"method": "notifications/cancelled", "params": "s3cret"}', b"\xff"):
        assert post(fleet, body).status_code == 400
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": "s3cret"}}
    assert "-32602" in post(fleet, json.dumps(call)).text
    call["params"]["arguments"] = {"n": float("nan")}
    assert "NaN" in post(fleet, json.dumps(call)).text and not fleet.calls("echo")
    assert "s3cret" not in fleet.log_of(fleet.first_gateway)


def test_without_the_extras_the_gateway_runs_and_says_what_to_install(fleet):
    port, main = free_port(), "import sys; sys.modules.update(mcp=None, a2a=None); import reach.cli as c"
    fleet.run([sys.executable, "-c", f"{main}; c.main()", "gateway", "--port", str(port)])
    eventually(lambda: is_open(port), 60)
    for extra in ("mcp", "a2a"):
        refusal = post(fleet, "{}", f"http://127.0.0.1:{port}/{extra}")
        assert refusal.status_code == 501 and f"pip install '.[{extra}]'" in refusal.json()["error"]["message"]


async def test_an_agents_question_comes_back_at_once(fleet):
    async def on_progress(*_):
        pass

    async with connect(fleet) as client:
        asked = await client.call_tool("echo", {"schema": {"type": "integer"}}, progress_callback=on_progress)
    assert asked.is_error and "How many?" in asked.content[0].text
    assert asked.meta["reach"]["questions"][0]["schema"] == {"type": "integer"}
