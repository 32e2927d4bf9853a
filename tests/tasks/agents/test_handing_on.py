"""A Python agent forwards, calls its own tools, publishes and warns, in a worker and under `reach serve`."""

from pathlib import Path

import httpx
import pytest

from reach import ReachError, submit_task
from reach.local.listening import free_port
from reach.local.supervisor import reach
from reach.testing import Stack, eventually, run_tool
from reach_tasks.ledger.filters import Filter
from tests.tasks.agents.desk_agent import Desk

HERE = Path(__file__).parent


@pytest.fixture(scope="module", params=["worker", "served"])
def desk(request, tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("reach")) as stack:
        stack.agent("audit", [], protocol="envelope", subscribes=["order.*"])
        stack.apply(retry_policy={"backoff_base_ms": 10})
        if request.param == "worker":
            stack.python_agent("desk_agent:Desk", 1, HERE)
        else:
            stack.gateway()
            stack.run(reach("serve", "desk_agent:Desk", "--port", free_port()), "serve", HERE)
            eventually(lambda: "desk" in stack.ledger.fleet.fresh().cards)
            stack.workers("desk", concurrency=1)
        yield stack


def payloads(stack, name):
    sent = [row["task_id"] for row in stack.ledger.search.all(Filter()) if row["name"] == name]
    return sorted(tuple(stack.ledger.tasks.open(each).params("").values()) for each in sent)


def test_a_planner_with_one_slot_runs_a_canvas_of_its_own_tools(desk):
    assert submit_task.delay("desk.plan").get(timeout=60)["result"] == 12


def test_a_call_back_into_a_waiting_tool_is_still_a_cycle(desk):
    with pytest.raises(ReachError, match="call_cycle"):
        submit_task.delay("desk.ping").get(timeout=60)


def test_a_retry_after_a_forward_repeats_no_event_warning_or_chunk(desk):
    handle, chunks = submit_task.delay("desk.triage"), []
    for event in handle.stream(timeout=60):
        chunks = [] if event["type"] == "reset" else [*chunks, event.get("data")]
    assert chunks == ["One moment.", "Try 3.", None]
    assert (event["task"]["result"], event["task"]["warnings"]) == ("done", ["step main: stock is low"])
    assert payloads(desk, "order.seen") == [("a", 2), ("b", 2), ("c", 3)]


def test_a_replay_past_a_checkpoint_neither_repeats_nor_loses_an_event(desk):
    assert submit_task.delay("desk.remind").get(timeout=60)["result"] == 8
    assert payloads(desk, "order.late") == [(1,), (2,), (3,)]


def test_checkpoints_and_signals_start_afresh_after_a_forward(desk, cli):
    handle = submit_task.delay("desk.relay", {"got": []})
    for word in ('"a"', '"b"'):
        cli("signal", handle.id, "word", "--data", word)
    assert handle.get(timeout=60)["result"] == ["a", "+b"]


def test_run_tool_collects_events_and_warnings_and_follows_a_forward():
    published, warnings = [], []
    assert run_tool(Desk(), "desk.remind", calls={"desk.double": 8}, published=published, warnings=warnings) == 8
    assert (published, warnings) == ([("order.late", {"n": n}) for n in (1, 2, 3)], ["it is late"])


def test_an_http_agent_publishes_and_warns_through_its_reply_url(stack):
    def act(call):
        def post(route, body):
            return httpx.post(f"{call['reply_to']}/{route}", json=body, timeout=30).status_code

        event = {"name": "order.seen", "payload": {"id": 1}}
        good = [post("events", event), post("events", event), *(post("warnings", {"text": f"{n}"}) for n in range(22))]
        return [set(good) == {200}, post("events", {"name": "no name"}), post("warnings", [])]

    stack.agent("a", "x", act)
    audit = stack.agent("audit", [], protocol="envelope", subscribes=["order.*"])
    stack.gateway()
    stack.start()
    task = submit_task.delay("x").get(timeout=60)
    assert task["result"] == [True, 422, 422]
    assert len(task["warnings"]) == 21 and "dropped" in task["warnings"][-1]
    [event] = eventually(lambda: audit.calls)
    assert (event["message_type"], event["sender_id"], event["payload"]) == ("event", "a", {"id": 1})
