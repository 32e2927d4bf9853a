"""Spans as an OTLP receiver on loopback gets them, from real producers, workers and a gateway."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import grpc
import httpx
import pytest
from opentelemetry.propagate import extract, inject
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server
from opentelemetry.sdk.trace import TracerProvider

from reach import ReachClient, get_task, submit_task
from reach.local.fakes import Answer
from reach.local.stack import Stack, eventually
from reach_routing.fleet.access import Caller
from reach_tasks.fleet import tokens
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import managing

SECRET = "4111-1111"
FAILED = 2
tracer = TracerProvider().get_tracer("producer")
#: redis-py imports other parts of OpenTelemetry wherever it finds them.
PRODUCER = """
import sys
from reach import submit_task
print(submit_task.delay("ask", {}).get(timeout=60)["trace_id"], "opentelemetry.sdk.trace" in sys.modules)
"""


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.spans, self.raw = f"http://127.0.0.1:{self.server_port}", [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def Export(self, request, _=None):
        self.raw.append(str(request))
        for batch in request.resource_spans:
            [service] = [each.value.string_value for each in batch.resource.attributes if each.key == "service.name"]
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                ids = {"trace": span.trace_id.hex(), "id": span.span_id.hex(), "parent": span.parent_span_id.hex()}
                facts = {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}
                times = {"began": span.start_time_unix_nano, "ended": span.end_time_unix_nano}
                self.spans.append(
                    SimpleNamespace(
                        name=span.name, service=service, status=span.status.code, facts=facts, **ids, **times
                    )
                )
        return otlp.ExportTraceServiceResponse()

    def of(self, trace_id):
        return sorted((span for span in self.spans if span.trace == trace_id), key=lambda span: span.began)

    def trace(self, trace_id, size):
        eventually(lambda: len(self.of(trace_id)) >= size)
        return self.of(trace_id)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.Export(otlp.ExportTraceServiceRequest.FromString(body))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver
        receiver.shutdown()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, receiver):
    """Reach's processes export. This one does not, like a producer that sets OpenTelemetry up in its own code."""
    with Stack(tmp_path_factory.mktemp("traces")) as stack:
        stack.agent("bot", "ask")
        stack.agent("caller", "relay", may_call=["ask"])
        stack.apply(retry_policy={"backoff_base_ms": 10})
        with pytest.MonkeyPatch.context() as variables:
            variables.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
            variables.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
            stack.workers("bot", "caller")
            stack.python_agent("traced_agent:Thinker", 1, Path(__file__).parent)
            stack.gateway()
        yield stack


@pytest.fixture
def bot(stack):
    stack.fakes["bot"].calls.clear()
    return stack.fakes["bot"].answers({})


def ids(span):
    context = span.get_span_context()
    return f"{context.trace_id:032x}", f"{context.span_id:016x}"


def post(stack, capability, headers=(), token=None):
    headers = {"Authorization": f"Bearer {token or stack.admin_token}", **dict(headers)}
    url = f"{stack.gateway_url}/v1/tasks?wait=60"
    return httpx.post(url, json={"capability": capability}, headers=headers, timeout=90).json()


def produce(**variables):
    env = os.environ | {f"OTEL_{name}": value for name, value in variables.items()}
    done = subprocess.run([sys.executable, "-c", PRODUCER], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    trace_id, imported = done.stdout.split()
    return SimpleNamespace(trace_id=trace_id, imported=imported == "True", said=done.stderr)


def test_one_trace_runs_from_the_producers_span_through_every_attempt_into_the_agent(bot, receiver):
    bot.answers(Answer(status=503, body={"error": SECRET}), {"card": SECRET})
    steps = [{"id": "a", "capability": "ask"}, {"id": "b", "capability": "ask", "depends_on": ["a"]}]
    with tracer.start_as_current_span("checkout") as producer:
        result = submit_task.delay(steps=steps, params={"card": SECRET}, metadata={"card": SECRET})
    trace_id, parent = ids(producer)
    assert result.get(timeout=60)["trace_id"] == trace_id
    spans = receiver.trace(trace_id, 3)
    assert [[span.facts[f"reach.{name}"] for name in ("step_id", "attempt", "outcome")] for span in spans] == [
        ["a", 1, "retryable"],
        ["a", 2, "success"],
        ["b", 1, "success"],
    ]
    assert {(span.name, span.service, span.parent) for span in spans} == {("ask", "reach", parent)}
    assert [(span.status, span.facts.get("error.type")) for span in spans[:2]] == [(FAILED, "agent_failed"), (0, None)]
    assert [call.headers["traceparent"] for call in bot.calls] == [f"00-{trace_id}-{span.id}-01" for span in spans]
    assert all(span.began <= call.at * 1e9 <= span.ended for span, call in zip(spans, bot.calls, strict=True))
    assert SECRET not in "".join(receiver.raw)


def test_a_python_agents_own_spans_and_calls_hang_under_its_attempt(stack, bot, receiver):
    spans = {span.name: span for span in receiver.trace(post(stack, "think")["trace_id"], 4)}
    names = {span.id: name for name, span in spans.items()} | {"": None}
    assert {name: names[span.parent] for name, span in spans.items()} == {
        "submit think": None,
        "think": "submit think",
        "thinking": "think",
        "ask": "think",
    }


def test_an_instrumented_http_agent_still_makes_a_nested_call(stack, bot, receiver):
    token = tokens.create(open_ledger(), Caller(name="caller", role="agent"))["token"]

    def relay(call):
        with tracer.start_as_current_span("serving", extract(call.headers)):
            inject(headers := {})
        assert headers["traceparent"] != call.headers["traceparent"]
        return post(stack, "ask", headers, token)["status"]

    stack.fakes["caller"].answers(relay)
    task = post(stack, "relay", {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    assert task["result"] == "SUCCEEDED"
    outer, inner = receiver.trace("ab" * 16, 2)
    assert [(outer.name, outer.parent), (inner.name, inner.parent)] == [("relay", "cd" * 8), ("ask", outer.id)]


def test_the_client_carries_its_span_whatever_its_role(stack, bot, receiver):
    for token in (
        stack.admin_token,
        tokens.create(open_ledger(), Caller(name="caller", role="agent"), another=True)["token"],
    ):
        with ReachClient(stack.gateway_url, token) as client, tracer.start_as_current_span("page") as producer:
            client.call("ask", {})
        trace_id, parent = ids(producer)
        assert [span.parent for span in receiver.trace(trace_id, 1)] == [parent]


def test_a_deferred_attempt_ends_with_its_reply(stack, bot, receiver):
    bot.answers(Answer(status=202))
    task = stack.wait(submit_task.delay("ask", {}).id, "WAITING")
    [call] = eventually(lambda: bot.calls)
    httpx.post(call["reply_to"], json={"result": 1}, timeout=60).raise_for_status()
    [span] = receiver.trace(task["trace_id"], 1)
    assert (span.id, span.facts["reach.outcome"]) == (call.headers["traceparent"].split("-")[2], "success")


def test_a_cancelled_attempt_has_its_span(bot, receiver):
    bot.answers(Answer({}, after_s=20))
    task_id = submit_task.delay("ask", {}).id
    eventually(lambda: bot.calls)
    managing.cancel(open_ledger(), task_id, "test")
    [span] = receiver.trace(get_task(task_id)["trace_id"], 1)
    assert (span.facts["reach.outcome"], span.facts["error.type"]) == ("stopped", "cancelled")


def test_what_is_not_sampled_is_not_exported_and_the_agent_is_told(stack, bot, receiver):
    dropped = [
        post(stack, "ask", {"traceparent": f"00-{'12' * 16}-{'34' * 8}-00"})["trace_id"],
        produce(EXPORTER_OTLP_ENDPOINT=receiver.url, TRACES_SAMPLER="traceidratio", TRACES_SAMPLER_ARG="0").trace_id,
    ]
    receiver.trace(post(stack, "ask", {"traceparent": "nonsense"})["trace_id"], 2)  # the same worker, later
    assert [call.headers["traceparent"][-2:] for call in bot.calls] == ["00", "00", "01"]
    assert [receiver.of(trace_id) for trace_id in dropped] == [[], []]


def test_grpc_and_the_service_name(bot, receiver):
    server = grpc.server(ThreadPoolExecutor(1))
    add_TraceServiceServicer_to_server(receiver, server)
    url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        done = produce(EXPORTER_OTLP_ENDPOINT=url, EXPORTER_OTLP_PROTOCOL="grpc", SERVICE_NAME="shop")
    finally:
        server.stop(None).wait()
    root, attempt = receiver.trace(done.trace_id, 2)
    assert done.imported
    assert (root.name, root.service, attempt.parent) == ("submit ask", "shop", root.id)


def test_nothing_is_imported_unless_asked_for_and_a_bad_setting_stops_no_task(bot, receiver):
    assert not produce().imported
    assert not produce(EXPORTER_OTLP_ENDPOINT=receiver.url, SDK_DISABLED="true").imported
    said = produce(EXPORTER_OTLP_ENDPOINT=receiver.url, EXPORTER_OTLP_PROTOCOL="pigeon").said
    assert said == "Reach exports no traces: the OTLP protocol should be http/protobuf or grpc, not pigeon\n"
