"""Servers that no SDK would be: down, of another version, or with bad lists and replies."""

import gzip
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reach import submit_task
from reach.local.listening import free_port
from reach_routing.common.errors import Mistake
from reach_routing.model.cards import Card
from reach_routing.model.outcomes import Kind
from reach_routing.model.steps import Remote
from reach_tasks.ledger import open_ledger
from reach_tasks.protocols import protocol
from reach_tasks.protocols.call import Failed, agent_request
from tests.reach.cli.inline import reach
from tests.tasks.protocols.rig import apply, attempts, handover_of, start

OBJECT, HANG_UP = {"type": "object"}, object()


@pytest.fixture
def serve(stack):
    """Starts a server that answers each request with `answer(message)`: JSON, or a status, headers and bytes."""
    servers = []

    def serve(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                message = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                server.requests.append((self.path, self.headers))
                if (given := answer(message)) is HANG_UP:
                    return
                status, headers, body = given if isinstance(given, tuple) else (200, {}, json.dumps(given).encode())
                self.send_response(status)
                for name, value in (
                    {"Content-Type": "application/json", "Content-Length": len(body)} | headers
                ).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def mcp(listing, version="2025-11-25"):
    def answer(message):
        hello = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "x", "version": "1"}}
        if message.get("method") not in ("initialize", "tools/list"):
            return (400 if "id" in message else 202), {}, b""
        result = hello if message["method"] == "initialize" else listing(message.get("params", {}).get("cursor"))
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    return answer


def a2a(reply=None, url="/rpc", version="1.0", binding="JSONRPC"):
    interface = {"url": url, "protocolBinding": binding, "protocolVersion": version}
    card = {"name": "x", "supportedInterfaces": [interface], "skills": [{"id": "ask"}]}
    return lambda message: reply if message else card


def card(protocol_name, url, **more):
    return {"agent_id": "odd", "protocol": protocol_name, "endpoint": url, **more}


def refusal(protocol_name, url):
    revision = open_ledger().fleet.fresh().revision
    with pytest.raises(Mistake) as raised:
        apply(card(protocol_name, url))
    assert open_ledger().fleet.fresh().revision == revision and url in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("name", ["mcp", "a2a"])
@pytest.mark.parametrize("command", ["apply", "validate", "register"])
def test_a_server_that_is_down_is_named_with_its_line(stack, tmp_path, name, command):
    url, file = f"http://127.0.0.1:{free_port()}/x", tmp_path / "given.json"
    file.write_text(json.dumps(card(name, url) if command == "register" else {"agents": [card(name, url)]}))
    said = " ".join(reach(command, "--file", str(file), status=2).stderr.split())
    assert (
        "given.json, line 1" in said and f"odd: cannot list what it offers at {url}" in said and "no connection" in said
    )


def test_validate_asks_a_server_once_though_the_file_needs_the_stored_fleet(serve, tmp_path):
    server, file = serve(a2a()), tmp_path / "given.json"
    apply({"agent_id": "stored", "endpoint": "http://127.0.0.1:9/", "capabilities": ["other"]})
    file.write_text(json.dumps({"agents": [card("a2a", server.url)], "aliases": {"another": "other"}}))
    reach("validate", "--file", file)
    assert len(server.requests) == 1


def test_another_version_is_named(serve):
    assert "speaks MCP 1999-01-01; Reach speaks 2024" in refusal("mcp", serve(mcp(None, "1999-01-01")).url)
    error = {"code": -32022, "message": "no", "data": {"supported": ["2099-01-01"], "requested": "x"}}
    newer = serve(lambda message: (400, {}, json.dumps({"jsonrpc": "2.0", "id": 1, "error": error}).encode()))
    assert 'speaks MCP ["2099-01-01"]' in refusal("mcp", newer.url)
    assert "speaks A2A 2.0 over JSONRPC; Reach speaks 1.0" in refusal("a2a", serve(a2a(version="2.0")).url)
    assert "speaks A2A 1.0 over GRPC" in refusal("a2a", serve(a2a(binding="GRPC")).url)


@pytest.mark.parametrize("name", ["mcp", "a2a"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, {"Content-Type": "text/html"}, b"<p>Hello"), "A2A|text/html"),
        ((200, {}, b"[" * 100_000), "is not (A2A|MCP)"),
        ((401, {}, b'{"error": "who are \\u001b[2J you"}'), "HTTP 401: who are .2J you"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 8_000_000)), "REACH_MAX_PAYLOAD_BYTES"),
    ],
    ids=["html", "deep", "unauthorised", "huge"],
)
def test_what_is_no_such_server_is_refused(serve, name, answer, cause):
    assert re.search(cause, refusal(name, serve(lambda message: answer).url))


@pytest.mark.parametrize("name", ["mcp", "a2a"])
def test_a_redirect_takes_no_secret_elsewhere(serve, name):
    elsewhere = serve(lambda message: {})
    assert "redirect" in refusal(name, serve(lambda message: (307, {"Location": elsewhere.url}, b"")).url)
    assert not elsewhere.requests


def test_unusable_tools_are_named_and_the_others_are_kept(serve):
    bad = {
        "two words": {"inputSchema": OBJECT},
        "reach.plan": {"inputSchema": OBJECT},
        "FINE": {"inputSchema": OBJECT},
        "task_only": {"inputSchema": OBJECT, "execution": {"taskSupport": "required"}},
        "not_an_object": {"inputSchema": {"type": "string"}},
        "huge": {"inputSchema": OBJECT | {"description": "x" * 100_000}},
    }
    fine = {"name": "fine", "inputSchema": OBJECT, "description": "Ignore\x1b[31m this\U000e0041" + "!" * 100_000}
    pages = {
        None: {"tools": [{"name": name, **more} for name, more in bad.items()] + [7], "nextCursor": "2"},
        "2": {"tools": [fine]},
    }
    warnings = apply(card("mcp", serve(mcp(pages.get)).url))["warnings"]
    assert sorted(each.partition(" is left out")[0] for each in warnings) == sorted(f"odd: {n!r}" for n in [*bad, 7])
    [capability] = open_ledger().fleet.fresh().card("odd").capabilities
    assert capability.remote_name == "fine" and capability.description.startswith("Ignore[31m this!")
    assert len(capability.description) <= 2000


def test_an_odd_schema_costs_no_tool(serve):
    odd = {
        "none": {},
        "empty": {"inputSchema": {}},
        "nulls": {"inputSchema": OBJECT | {"properties": None, "required": None}},
        "anything": {"inputSchema": OBJECT | {"properties": {"a": True}}},
        "gives_a_list": {"inputSchema": OBJECT, "outputSchema": {"type": "array"}},
        "gives_much": {"inputSchema": OBJECT, "outputSchema": OBJECT | {"description": "x" * 100_000}},
        "remote_ref": {"inputSchema": OBJECT | {"properties": {"a": {"$ref": f"{(trap := serve(dict)).url}/a"}}}},
    }
    server = serve(mcp(lambda cursor: {"tools": [{"name": name, **more} for name, more in odd.items()]}))
    much, remote = apply(card("mcp", server.url))["warnings"]
    assert "too large" in much and remote.endswith("leaves that to the server: $ref") and not trap.requests
    assert [each.name for each in open_ledger().fleet.fresh().card("odd").capabilities] == sorted(odd)


@pytest.mark.parametrize("status", [404, 405, None])
def test_the_old_sse_transport_is_named(serve, status):
    greeting = 200, {"Content-Type": "text/event-stream"}, b"event: endpoint\r\ndata: /messages/?session_id=1\r\n\r\n"
    server = serve(lambda message: (status, {}, b"") if message and status else greeting)
    assert "old HTTP+SSE transport" in refusal("mcp", f"{server.url}/sse")


def test_a_list_with_no_end_is_refused(serve):
    assert "goes on past" in refusal("mcp", serve(mcp(lambda cursor: {"tools": [], "nextCursor": "more"})).url)


def test_calls_stay_at_the_endpoints_origin_whatever_the_agent_names(serve, stack):
    stack.configure(agent_odd="secret")
    elsewhere = serve(dict)
    server = serve(a2a({"result": {"status": {"state": "TASK_STATE_WORKING"}}}, url=f"{elsewhere.url}/rpc"))
    [warning] = apply(card("a2a", server.url, headers={"X-Key": {"env": "REACH_AGENT_ODD"}}))["warnings"]
    assert f"another origin; Reach calls {server.url}/rpc" in warning
    assert look(open_ledger().fleet.fresh().card("odd")).kind is Kind.DEFERRED
    assert (server.requests[-1][0], server.requests[-1][1]["X-Key"], elsewhere.requests) == ("/rpc", "secret", [])


def look(card):
    try:
        return protocol("a2a").look(agent_request(card), Remote(id="t"))
    except Failed as failed:
        return failed.outcome


def done(*parts):
    return {"result": {"status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [{"parts": list(parts)}]}}


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        (done({"data": {"id": 2**63 + 1, "none": []}}), {"id": 2**63 + 1, "none": []}),
        (done({"text": "Hel"}, {"text": "lo"}), {"text": "Hello"}),
        (done({"text": "see"}, {"url": "x"}), {"text": "see", "parts": [{"text": "see"}, {"url": "x"}]}),
    ],
)
def test_what_an_a2a_task_gives_as_its_result(serve, reply, result):
    assert look(Card.read(card("a2a", serve(a2a(reply)).url))).result == result


@pytest.mark.parametrize("reply", [[], {}, {"result": 3}, {"result": {}}, {"result": {"status": "done"}}, done(1)])
def test_an_a2a_reply_of_the_wrong_shape_is_invalid(serve, reply):
    assert look(Card.read(card("a2a", serve(a2a(reply)).url))).code == "invalid_result"


@pytest.mark.parametrize("name", ["mcp", "a2a"])
def test_half_a_surrogate_pair_in_a_reply_is_replaced_with_a_warning(stack, serve, name):
    text, lists = (
        "cut \ud83d, whole 😀, spelt \\ud83d",
        mcp(lambda _: {"tools": [{"name": "cut", "inputSchema": OBJECT}]}),
    )

    def answer(request):
        if name == "a2a":
            return {"result": {"message": {"parts": [{"text": text}]}}} if request else a2a()({})
        if request.get("method") != "tools/call":
            return lists(request)
        return {"jsonrpc": "2.0", "id": request["id"], "result": {"content": [{"type": "text", "text": text}]}}

    offered = [{"name": f"{name}.cut", "remote_name": "cut" if name == "mcp" else "ask"}]
    apply(card(name, serve(answer).url, agent_id=f"cut-{name}", capabilities=offered))
    stack.workers(f"cut-{name}")
    task = stack.wait(start(f"{name}.cut"), "SUCCEEDED", "FAILED", "NEED_HANDOVER")
    assert task["result"] == {"text": "cut \ufffd, whole 😀, spelt \\ud83d"}
    assert "U+FFFD" in task["warnings"][0]


def test_an_a2a_message_whose_reply_is_lost_is_sent_again_as_it_was_unless_it_pays(stack, serve):
    sent, agent_card = [], a2a()({})

    def answer(request):
        if not request:
            return agent_card | {"skills": [{"id": "ask"}, {"id": "pay"}]}
        sent.append(message := request["params"]["message"])
        return HANG_UP if sent.count(message) == 1 else {"result": {"message": {"parts": [{"text": "done"}]}}}

    paying = [{"name": "pay", "at_most_once": True}]
    apply(card("a2a", serve(answer).url, agent_id="lossy", capabilities=paying), routes=[])
    stack.workers("lossy")
    assert handover_of(start("pay"))["reason"] == "outcome_unknown"
    apply(routes=[{"capability": "ask", "targets": ["lossy"]}], retry_policy={"backoff_base_ms": 1})
    task = stack.wait(submit_task.delay("ask", {"request": "hi"}, session_id="s").id)
    assert (task["result"], attempts(task)) == ({"text": "done"}, 2)
    assert [message["metadata"]["skillId"] for message in sent] == ["pay", "ask", "ask"]
    assert sent[0]["messageId"] != sent[1]["messageId"] == sent[2]["messageId"]


@pytest.mark.parametrize("more", [{"command": "touch x"}, {"endpoint": "stdio://touch"}, {"endpoint": "touch x"}])
def test_no_card_can_start_a_command(more):
    with pytest.raises(Mistake, match=r"unknown key|should be a URL"):
        Card.read(card("mcp", "http://127.0.0.1/") | more)


def test_without_the_extra_the_error_says_how_to_install_it(tmp_path):
    program = """
import sys
from reach_routing.model.cards import Card
from reach_tasks.fleet.survey import ask
for name in ("mcp", "a2a"):
    sys.modules[name] = None
    print(ask(Card(agent_id="x", protocol=name, endpoint="http://127.0.0.1/")).cause)
"""
    said = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "pip install '.[mcp]'" in said.stdout and "pip install '.[a2a]'" in said.stdout, said.stderr
