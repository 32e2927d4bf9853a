from pathlib import Path

import pytest

from reach import submit_task
from reach.local.supervisor import reach
from reach.testing import Answer, eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import reading
from reach_tasks.reports import overview

HERE = Path(__file__).parent
pytestmark = pytest.mark.usefixtures("stack")


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("leaf", ["leaf.work", "secret.work"])
    bare.start()
    bare.gateway()
    token = bare.holder("served", "agent", offers=["served.*"], may_call=["leaf.*"]).token
    without_redis = ["env", "-u", "REACH_REDIS_URL", "-u", "REACH_ADMIN_TOKEN", f"REACH_TOKEN={token}"]
    bare.server = bare.run(without_redis + reach("serve", "calling_agents:Served"), "serve", HERE)
    eventually(lambda: "served" in open_ledger().fleet.fresh().cards, 60)
    bare.workers("served")
    return bare


def run(capability, params=None, **options):
    return submit_task.delay(capability, params or {}, **options).get(timeout=90, propagate=False)


def test_it_serves_the_class_with_its_context_and_nothing_carries_over(stack):
    stack.fakes["leaf"].answers(Answer(body={"result": 0, "state": {"spare": 1}}), lambda call: call["params"])
    run("leaf.work", session_id="s")
    first, second = (run("served.count", {"name": name}, session_id="s") for name in ("ann", "bo"))
    assert first["result"] == second["result"] == {"runs": 1, "left_over": None}
    assert [
        event["data"] for event in reading.events(open_ledger(), first["task_id"]) if event["type"] == "progress"
    ] == ["counted"]
    run("leaf.work", session_id="s")
    assert stack.fakes["leaf"].calls[-1]["context"]["state"] == {"spare": None, "last": "bo"}
    assert "not today" in run("served.refuse")["error"]["message"]


def test_it_takes_only_calls_that_reach_has_signed(stack):
    call = {"intent": "served.count", "params": {"name": "cy"}, "idempotency_key": "k", "reply_to": ""}
    unsigned = {"webhook-id": "1", "webhook-timestamp": "1", "webhook-signature": "nonsense"}
    for headers in ({}, unsigned):
        assert (
            stack.stranger.post(
                open_ledger().fleet.fresh().cards["served"].endpoint, json=call, headers=headers
            ).status_code
            == 401
        )
    assert run("served.count", {"name": "cy"})["result"]["runs"] == 1


def test_a_repeated_key_gets_its_first_result():
    task = run("served.slow")
    assert task["result"] == 1 and task["steps"]["main"]["attempts"] > 1


def test_its_calls_are_nested_and_checked(stack):
    task = run("served.call", {"capability": "leaf.work"})
    assert (task["result"], stack.fakes["leaf"].calls[-1]["trace_id"]) == ({"n": 1}, task["trace_id"])
    assert run("served.call", {"capability": "secret.work"})["error"]["code"] == "permission_denied"


def test_a_retry_does_not_inherit_the_failure_of_a_run_that_timed_out():
    assert run("served.late")["result"] == {"late": True}


def test_a_retry_does_not_take_what_a_late_run_made_of_a_refusal_but_takes_its_warnings(stack):
    handles = [submit_task.delay("served.forgiving", {"how": how}) for how in ("call", "checkpoint", "warn")]
    called, kept, warned = (handle.get(timeout=60) for handle in handles)
    assert called["result"] == kept["result"] == {"n": 1}
    assert warned["result"] == 1 and "late" in str(warned["warnings"])


@pytest.mark.parametrize("capability", ["served.exit", "served.exit_async"])
def test_a_tool_that_exits_is_tried_again_and_the_server_goes_on(capability):
    assert run(capability)["result"] == 2


def test_it_says_why_it_cannot_register(stack, cli, monkeypatch):
    monkeypatch.setenv("REACH_TOKEN", stack.holder("other", "agent").token)
    assert "registers other only" in cli("serve", f"{HERE}/calling_agents.py:Served", status=1).stderr
    for gateway, status, said in (
        (stack.fake("proxy", Answer(status=502, body={"error": "no upstream"})).url, 1, "not as a gateway would"),
        ("localhost:8787", 2, "should look like http://"),
    ):
        assert said in cli("serve", f"{HERE}/calling_agents.py:Served", "--gateway", gateway, status=status).stderr


def test_it_is_online_until_it_stops(stack):
    def status():
        return next(row["status"] for row in overview.agents(open_ledger()) if row["agent_id"] == "served")

    eventually(lambda: status() == "idle")
    stack.server.terminate()
    eventually(lambda: status() == "offline")
