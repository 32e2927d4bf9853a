"""Nothing here may be contacted, so there is no worker and no control pool."""

import json
import socket

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from reach import get_task
from tests.reach.gateway.conftest import openapi

MIB = 1024 * 1024


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("a", {"name": "x.y", "params": {"n": "integer"}})
    bare.agent("b", "x.any")
    bare.apply()
    bare.gateway()
    return bare


def task(**fields):
    return json.dumps({"capability": "x.any", **fields})


BAD_TASKS = {
    "broken JSON": ('{"capability": ', 400, "not JSON"),
    "not UTF-8": (b'{"capability": "\xff"}', 400, "UTF-8"),
    "no body": ("", 422, "required"),
    "a list": ("[]", 422, "mapping"),
    "nothing asked": ("{}", 422, "capability"),
    "two things asked": (task(workflow="w"), 422, "one of"),
    "an unknown field": (task(parms={}), 422, "did you mean params"),
    "a wrong type": (task(params=[1]), 422, "params"),
    "a wrong choice": (task(priority="urgent"), 422, "priority"),
    "a deadline of true": (task(deadline_ms=True), 422, "deadline_ms"),
    "params against the schema": (task(capability="x.y", params={"n": "one"}), 422, "params.n"),
    "an unknown capability": (task(capability="x.z"), 404, "did you mean x.y"),
    "NaN": (task(params={"a": [float("nan")]}), 422, "params.a[0]"),
    "NaN under a key": (task(metadata={"a": float("inf")}, idempotency_key="k"), 422, "metadata.a"),
    "half a character": (task(params={"a": "\ud800"}), 422, "params.a"),
    "half a character as a session": (task(session_id="\ud800"), 422, "session_id"),
    "half a character as a field": (task(**{"\ud800": 1}), 422, "unknown key"),
    "an endless number": ('{"capability": "x.any", "params": {"a": %s}}' % ("9" * 5000), 400, "JSON"),
    "deep params": (task(params={"a": json.loads("[" * 70 + "]" * 70)}), 413, "REACH_MAX_DEPTH"),
    "a bottomless body": ("[" * 100_000, 400, "too deep"),
    "large params": (task(params={"a": "x" * MIB}), 413, "REACH_MAX_PAYLOAD_BYTES"),
    "a cycle": (json.dumps({"steps": [{"id": "a", "capability": "x.any", "depends_on": ["a"]}]}), 422, "cycle"),
    "steps of the wrong type": (json.dumps({"steps": [7]}), 422, "steps[0]"),
    "a callback that is no URL": (task(callback_url="file:///tmp/x"), 422, "callback_url"),
}


@pytest.mark.parametrize("name", BAD_TASKS)
def test_a_bad_task_is_refused_with_its_cause_and_leaves_nothing(stack, name):
    body, status, cause = BAD_TASKS[name]
    before = stack.admin.get("/v1/tasks").json()
    response = stack.admin.post("/v1/tasks", content=body)
    assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True), response.text
    assert stack.admin.get("/v1/tasks").json() == before


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("GET /v1/task", None, 404, "Not Found"),
        ("DELETE /v1/tasks", None, 405, "Not Allowed"),
        ("GET /v1/tasks/x?wait=nan", None, 422, "wait"),
        ("GET /v1/tasks/%00", None, 404, "no task"),
        ("GET /v1/tasks?status=done", None, 422, "unknown status"),
        ("GET /v1/tasks?cursor=x", None, 422, "cursor"),
        ("POST /v1/replies/a~b~c", {"result": 1}, 409, "no attempt waits"),
        ("POST /agent/register", {"agent_id": "c", "capabilities": ["x.c"]}, 422, "endpoint"),
        ("POST /agent/register", {"agent_id": "c", "protocol": "python", "capabilities": ["x.c"]}, 422, "worker"),
        ("POST /agent/register", {"agent_id": "c", "description": "\ud800"}, 422, "description"),
        ("POST /agent/heartbeat", {"agent_id": "c"}, 404, "not in the fleet"),
        ("POST /agent/message", {"message_type": "response"}, 422, "correlation_id"),
        ("POST /agent/message", {"message_type": "heartbeat", "protocol_version": "2"}, 422, "protocol_version"),
        ("POST /v1/tokens", {"name": "c", "role": "producer", "offers": ["*"]}, 422, "offers"),
        ("POST /v1/tokens", {"name": "c", "role": "producer", "may_call": ["\ud800"]}, 422, "may_call"),
    ],
)
def test_other_bad_requests(stack, route, body, status, cause):
    response = stack.admin.request(*route.split(), content=body and json.dumps(body))
    assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True), response.text


@pytest.mark.parametrize(
    ("framing", "sent"),
    [(f"Content-Length: {100 * MIB}", b""), ("Transfer-Encoding: chunked", b"100000\r\n%s\r\n" % (b" " * MIB) * 5)],
    ids=["declared", "streamed"],
)
def test_a_body_past_the_limit_is_refused_before_it_ends(stack, framing, sent):
    head = f"POST /v1/tasks HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {stack.admin_token}\r\n{framing}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", stack.gateway_port), timeout=30) as line:
        line.sendall(head.encode() + sent)
        assert line.recv(12) == b"HTTP/1.1 413"


def test_headers_without_end_are_refused(stack):
    with socket.create_connection(("127.0.0.1", stack.gateway_port), timeout=30) as line:
        line.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\nPadding: " + b"a" * 20_000)
        assert line.recv(10) == b"HTTP/1.1 4"


def test_a_name_that_grows_in_lower_case_leaves_the_fleet_readable(stack):
    card = {"agent_id": "dotted", "endpoint": stack.fakes["a"].url, "capabilities": ["x.İ"]}
    stack.admin.post("/agent/register", json=card).raise_for_status()
    assert stack.admin.submit("x.İ")


def test_json_passes_through_unchanged_whatever_the_content_type(stack):
    params = {"a": [], "b": {}, "c": None, "d": 2**63, "e": 0.1, "f": "北京\0😀"}
    body = json.dumps({"params": params, "steps": [{"id": "a", "capability": "x.any", "approval": True}]})
    sent = stack.admin.post("/v1/tasks", content=body, headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert get_task(sent.json()["task_id"])["status"] == "NEED_HANDOVER"
    assert stack.admin.get("/v1/handovers").json()[-1]["params"] == params


def at_home(value, url):
    """The value with every URL in it replaced by one of our own."""
    if isinstance(value, dict):
        return {key: at_home(each, url) for key, each in value.items()}
    if isinstance(value, list):
        return [at_home(each, url) for each in value]
    return url if isinstance(value, str) and "://" in value else value


CONNECTS_TO_ENDPOINTS = {"GET /v1/doctor"}
OPERATIONS = {f"{method.upper()} {path}" for path, methods in openapi()["paths"].items() for method in methods}


@pytest.fixture(scope="module")
def schema(stack):
    return schemathesis.openapi.from_dict(stack.admin.get("/openapi.json").json())


@pytest.mark.parametrize("route", sorted(OPERATIONS - CONNECTS_TO_ENDPOINTS))
def test_generated_requests_get_no_500_and_no_undocumented_reply(stack, schema, route):
    method, path = route.split()
    operation = schema[path][method]
    modes = [GenerationMode.POSITIVE] + [GenerationMode.NEGATIVE] * bool(operation.body or operation.query)
    conformance = [checks.status_code_conformance, checks.content_type_conformance, checks.response_schema_conformance]

    @settings(max_examples=20, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes))
    def send(case):
        case.body = at_home(case.body, stack.fakes["a"].url)
        if isinstance(case.query, dict) and "wait" in case.query and route == "POST /v1/tasks":
            case.query["wait"] = 0.01  # no worker would end the task
        response = case.call(stack.gateway_url, headers={"Authorization": f"Bearer {stack.admin_token}"}, timeout=60)
        case.validate_response(response, checks=[checks.not_a_server_error, *conformance])

    send()
