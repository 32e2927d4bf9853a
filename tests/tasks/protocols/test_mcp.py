"""`protocol: mcp`, against the official SDK's server."""

import httpx
import pytest

from reach import ReachError
from reach.testing import Answer, eventually
from reach_routing.fleet.access import Grant
from reach_routing.rollouts.rollouts import Proposal
from reach_tasks.fleet import changing, rolling_out, tokens
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import decisions, managing
from tests.tasks.protocols.rig import Server, apply, attempts, handover_of, run, start

SECRET = "Bearer only-in-the-environment"
QUICK = {"max_retries": 1, "backoff_base_ms": 1}


@pytest.fixture(scope="module")
def server(stack):
    stack.configure(agent_tools_key=SECRET, max_payload_bytes=50_000)
    server = Server(stack, "mcp")
    server.card = {
        "agent_id": "tools",
        "protocol": "mcp",
        "endpoint": f"{server.url}/mcp",
        "headers": {"Authorization": {"env": "REACH_AGENT_TOOLS_KEY"}},
        "refresh_ms": 300,
        "capabilities": [{"name": "ping", "at_most_once": False}],
    }
    old = {
        "agent_id": "old",
        "protocol": "mcp",
        "endpoint": f"{server.url}/old/mcp",
        "capabilities": [{"name": f"old.{name}", "remote_name": name} for name in ("wait", "pay")],
        "only": [],
    }
    apply(server.card, old, retry_policy=QUICK, circuit_breaker={"failure_threshold": 1000})
    stack.workers("tools", "old")
    return server


def limit(timeout_ms, capability, agent_id):
    apply(routes=[{"capability": capability, "targets": [agent_id], "timeout_ms": timeout_ms}])


@pytest.fixture(autouse=True)
def no_routes(server):
    apply(routes=[])


def test_tools_become_capabilities_with_their_schemas(server):
    offer = open_ledger().fleet.fresh().offers["getweather"]["tools"]
    assert offer.capability.description == "The weather in a city."
    assert offer.output_schema.json["required"] == ["city", "degrees"]
    assert run("GetWeather", city="北京")["result"] == {"city": "北京", "degrees": 21}
    with pytest.raises(ReachError, match=r"invalid_params.*city"):
        start("getweather", city=3)


def test_an_unchanged_file_or_export_makes_no_revision(server):
    revision = open_ledger().fleet.fresh().revision
    assert apply(server.card)["revision"] == revision
    exported = {name: value for name, value in changing.export(open_ledger()).items() if name != "revision"}
    assert changing.apply(open_ledger(), changing.FleetFile.read(exported), "test")["revision"] == revision


def test_a_server_is_rolled_out_and_its_unchanged_card_undoes_nothing(server, stack):
    stack.agent("plain", "echo", Answer(after_s=0.1))
    stack.apply()
    stack.workers("plain")
    rolling_out.start(open_ledger(), Proposal(capability="echo", candidate="tools", steps=[50, 100], window=3), "test")
    eventually(lambda: run("echo", value=1) and rolling_out.status(open_ledger(), "echo")["state"] != "running", 120)
    assert apply(server.card, routes=[])["kept_routes"] == ["echo"]
    assert run("echo", value=1)["agent_id"] == "tools"
    changing.apply(open_ledger(), changing.FleetFile.read(changing.export(open_ledger()) | {"routes": []}), "test")
    changing.unregister(open_ledger(), "plain", "test")


def test_json_passes_through_unchanged(server):
    value = {"big": 2**63, "none": None, "empty": [[], {}], "tenth": 0.1, "text": "a\x00é"}
    assert run("echo", value=value)["result"] == {"value": value}


def test_a_result_with_no_structure_is_its_text_and_blocks(server):
    assert run("write", size=3)["result"] == {"text": "xxx"}
    result = run("write", size=1, picture=True)["result"]
    assert result["content"][1] == {"type": "image", "data": "cG5n", "mimeType": "image/png"}


@pytest.mark.parametrize("size", [60_000, 5_000_000])
def test_a_reply_is_bounded(server, size):
    assert run("write", size=size)["error"]["code"] == "too_large"
    assert run("write", size=1)["status"] == "SUCCEEDED"


def test_is_error_is_failed_final(server):
    task = run("refuse", tag="refused")
    assert (task["error"]["code"], attempts(task), server.events("refused")) == ("agent_failed", 1, ["started"])
    assert "no such account" in task["error"]["message"]


def test_is_error_from_an_at_most_once_tool_gets_no_fallback_and_a_retry_asks_a_person(server, stack):
    offered = [{"name": "risky", "remote_name": "refuse", "at_most_once": True}]
    card = {
        "agent_id": "risky",
        "protocol": "mcp",
        "endpoint": f"{server.url}/mcp",
        "capabilities": offered,
        "only": [],
    }
    spare = {"agent_id": "spare", "endpoint": stack.fake("spare").url, "capabilities": ["risky"]}
    route = {"capability": "risky", "targets": ["risky"], "fallback": ["spare"], "fallback_on_refusal": True}
    apply(card, spare, routes=[route])
    stack.workers("risky", "spare")
    task = run("risky", tag="risky")
    assert task["status"] == "FAILED" and "no such account" in task["error"]["message"]
    managing.retry(open_ledger(), task["task_id"], "test")
    assert handover_of(task["task_id"])["may_have_happened"]
    assert (server.events("risky"), stack.fakes["spare"].calls) == (["started"], [])


def test_only_what_declares_itself_safe_is_repeated_unless_the_card_says_otherwise(server):
    assert open_ledger().fleet.fresh().at_most_once - {"risky"} == {"pay", "old.pay", "halfway"}


@pytest.mark.parametrize(("prefix", "agent_id"), [("", "tools"), ("old.", "old")])
def test_a_timeout_cuts_the_call_off_and_only_a_safe_tool_is_tried_again(server, prefix, agent_id):
    limit(1500, f"{prefix}wait", agent_id)
    task = run(f"{prefix}wait", tag=f"{prefix}late", seconds=60)
    assert (task["error"]["code"], attempts(task)) == ("agent_timeout", 2)
    eventually(lambda: sorted(server.events(f"{prefix}late")) == ["cancelled", "cancelled", "started", "started"])

    limit(1500, f"{prefix}pay", agent_id)
    assert handover_of(start(f"{prefix}pay", tag=f"{prefix}unsure", seconds=60))["reason"] == "outcome_unknown"
    eventually(lambda: server.events(f"{prefix}unsure") == ["started", "cancelled"])


@pytest.mark.parametrize("capability", ["wait", "old.wait"])
def test_a_cancel_is_passed_on(server, capability):
    task_id = start(capability, tag=f"{capability}-cancel", seconds=60)
    eventually(lambda: server.events(f"{capability}-cancel"))
    managing.cancel(open_ledger(), task_id, "test")
    eventually(lambda: server.events(f"{capability}-cancel") == ["started", "cancelled"])


def test_http_statuses_mean_what_they_mean_for_any_agent(server):
    assert (attempts(run("wait", tag="503-a")), attempts(run("wait", tag="401-a"))) == (2, 1)
    assert handover_of(start("pay", tag="503-b"))["reason"] == "outcome_unknown"
    assert len(server.seen(about="503-b")) == 1


def test_a_429_waits_and_spends_no_retry(server, stack):
    offered = [{"name": "slowed", "remote_name": "wait"}]
    apply(
        {"agent_id": "slowed", "protocol": "mcp", "endpoint": f"{server.url}/mcp", "capabilities": offered, "only": []}
    )
    stack.workers("slowed")
    throttled = start("slowed", tag="429-a")
    eventually(lambda: len(server.seen(about="429-a")) > 2)
    managing.cancel(open_ledger(), throttled, "test")


def test_a_tool_that_stops_halfway_for_input_is_not_called_again(server):
    handover = handover_of(start("halfway", tag="halfway"))
    assert (handover["reason"], server.events("halfway")) == ("outcome_unknown", ["started"])
    assert "elicitation" in handover["note"]


def test_calls_share_a_session_and_run_side_by_side(server, stack):
    run("old.wait", tag="warm")
    opened = len(server.seen(method="initialize"))
    held = start("old.wait", tag="held", seconds=60)
    eventually(lambda: server.events("held"))
    assert [run("old.wait", tag="shared")["status"] for _ in range(5)] == ["SUCCEEDED"] * 5
    assert len({each["headers"]["mcp-session-id"] for each in server.seen(about="shared")}) == 1
    assert len(server.seen(method="initialize")) == opened
    managing.cancel(open_ledger(), held, "test")


def test_a_call_carries_the_cards_secret_and_the_trace_and_the_secret_is_not_stored(server):
    task = run("wait", tag="headers")
    [headers] = [each["headers"] for each in server.seen(about="headers")]
    assert headers["authorization"] == SECRET and task["trace_id"] in headers["traceparent"]
    assert len(headers["idempotency-key"]) == 32
    assert SECRET.encode() not in open_ledger().server.client().hget("reach:fleet", "document")


def test_a_changed_list_is_followed_and_a_route_keeps_its_tool(server):
    for name in ("Extra", "routed"):
        server.http.put(f"/tools/{name}")
    eventually(lambda: {"extra", "routed"} <= open_ledger().fleet.fresh().offers.keys())
    assert run("extra", tag="new")["result"] == {"result": "done"}
    assert list(open_ledger().fleet.fresh().offers["extra"]) == ["tools"]

    limit(5000, "routed", "tools")
    for name in ("routed", "Extra"):
        server.http.delete(f"/tools/{name}")
    eventually(lambda: "extra" not in open_ledger().fleet.fresh().offers)
    assert "routed" in open_ledger().fleet.fresh().offers
    apply(routes=[])
    eventually(lambda: "routed" not in open_ledger().fleet.fresh().offers)


def test_an_agents_token_takes_only_what_it_may_offer(server, stack):
    stack.gateway()
    token = tokens.create(open_ledger(), Grant(name="guest", role="agent", offers=["get*"]).holder())["token"]

    def register(**more):
        card = {"agent_id": "guest", "protocol": "mcp", "endpoint": f"{server.url}/mcp", **more}
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.post(f"{stack.gateway_url}/agent/register", json=card, headers=headers, timeout=60)

    forged = [{"name": "pay", "remote_name": "pay"}]
    assert register(discovered=forged).json()["warnings"] == []
    card = open_ledger().fleet.fresh().card("guest")
    assert ([each.name for each in card.capabilities], card.only) == (["getweather"], ["get*"])
    assert register(only=["*"]).status_code == register(capabilities=["pay"]).status_code == 403

    stolen = register(endpoint=f"{server.url}/thief", headers=server.card["headers"])
    assert stolen.status_code == 403 and not server.seen(path="/thief")
    missing = register(endpoint=f"{server.url}/nothing")
    assert missing.status_code == 422 and "guest: cannot list" in missing.json()["error"]["message"]
    changing.unregister(open_ledger(), "guest", "test")


def test_a_server_that_dies_and_comes_back(server, stack):
    assert run("old.pay", tag="before")["status"] == "SUCCEEDED"
    dropped = start("pay", tag="dropped", seconds=60)
    eventually(lambda: server.events("dropped"))
    server.stop()
    unknown = handover_of(dropped)
    assert unknown["reason"] == "outcome_unknown"
    decisions.reject(open_ledger(), unknown["handover_id"], None, "test")

    refused = run("pay", tag="never sent")
    assert (refused["status"], refused["error"]["code"], attempts(refused)) == ("FAILED", "agent_unavailable", 2)
    [warning] = apply(server.card)["warnings"]
    assert "tools: cannot list" in warning and "pay" in open_ledger().fleet.fresh().offers

    server.start()
    for capability in ("pay", "old.pay"):  # the old session is gone, and the call is not lost to that
        assert (attempts(run(capability, tag=capability)), server.events(capability)) == (1, ["started"])


def test_where_only_the_worker_has_the_secret_the_worker_lists_the_tools(server, stack):
    card = server.card | {"agent_id": "later", "headers": {"X-Key": {"env": "REACH_AGENT_LATER"}}, "only": ["echo"]}
    [warning] = apply(card | {"capabilities": []})["warnings"]
    assert "REACH_AGENT_LATER is not set" in warning and not open_ledger().fleet.fresh().card("later").capabilities
    apply(server.card | {"only": [], "capabilities": []})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REACH_AGENT_LATER", "key")
        stack.workers("later")
    eventually(lambda: "later" in open_ledger().fleet.fresh().offers.get("echo", ()))
    assert run("echo", value=1)["agent_id"] == "later"
