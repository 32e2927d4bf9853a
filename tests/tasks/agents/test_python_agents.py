from pathlib import Path

import psutil
import pytest

from reach import ReachError, submit_task
from reach.testing import Stack, eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import reading

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("python")) as stack:
        stack.worker = stack.python_agent("sample_agents:Sample", concurrency=1, cwd=HERE)
        yield stack


pytestmark = pytest.mark.usefixtures("stack")


def run(capability, **params):
    return submit_task.delay(capability, params).get(timeout=60, propagate=False)


def test_type_hints_give_the_card_and_convert_both_ways():
    catalog = open_ledger().fleet.fresh()
    assert catalog.cards["sample"].version == "1.10"
    assert catalog.offer("sample", "stay.extend").capability.description == "Move a stay by some days."
    assert run("stay.extend", stay={"city": "Oslo", "starts": "2027-02-28"}, schema=2)["result"] == {
        "city": "Oslo",
        "starts": "2027-03-02",
    }
    with pytest.raises(ReachError, match=r"invalid_params.*starts"):
        run("stay.extend", stay={"city": "Oslo"})
    assert run("stay.extend", stay={"city": "Oslo", "starts": "soon"})["error"]["code"] == "invalid_params"


def test_any_hint_that_pydantic_can_turn_into_json_will_do():
    results = [run("price", day="2027-01-02")["result"], run("tags")["result"], run("by_year")["result"]]
    assert results == ["2.50", ["a"], {"2027": "a"}]


def test_an_exception_before_or_after_the_tool_is_a_failure_and_no_crash(stack):
    for task, hint in ((run("look_up", card="card 4111"), "KeyError"), (run("spoil_the_state"), "TypeError")):
        assert (task["error"]["code"], hint in task["error"]["message"]) == ("agent_failed", True)
    assert "card 4111" not in stack.log_of(stack.worker)


def test_one_instance_and_one_loop_serve_every_task_and_nothing_else_carries_over():
    first, second = run("count", name="ann"), run("count", name="bo")
    assert second["result"] == first["result"] | {"calls": first["result"]["calls"] + 1}
    assert second["result"]["left_over"] is None
    reports = [
        event["data"] for event in reading.events(open_ledger(), second["task_id"]) if event["type"] == "progress"
    ]
    assert reports == [{"calls": second["result"]["calls"]}]


@pytest.mark.parametrize(
    ("how", "attempts", "code", "hint"),
    [
        ("retryable", 2, "agent_failed", "card 4111"),
        ("bug", 2, "agent_failed", "KeyError"),
        ("cancelled", 2, "agent_failed", "CancelledError"),
        ("final", 1, "agent_failed", "card 4111"),
        ("nan", 1, "invalid_result", "result.ratio[0]"),
        ("object", 1, "invalid_result", "result.when"),
    ],
)
def test_what_a_tool_raises_picks_the_outcome(stack, how, attempts, code, hint):
    task = run("fail", how=how)
    assert (task["steps"]["main"]["attempts"], task["error"]["code"]) == (attempts, code)
    assert hint in task["error"]["message"]
    assert "card 4111" not in stack.log_of(stack.worker)


@pytest.mark.parametrize("field", ["ratio", "details"])
def test_nan_in_a_model_is_refused_and_never_becomes_null(field):
    error = run("score", field=field)["error"]
    assert error["code"] == "invalid_result"
    assert f"result.{field}" in error["message"]


def test_half_an_emoji_in_a_model_is_mended_with_a_warning():
    task = run("cut_short")
    assert (task["result"]["city"], len(task["warnings"])) == ("Oslo \ufffd", 1)


@pytest.mark.parametrize(("capability", "how"), [("throttle", "own"), ("throttle", "sdk"), ("throttle_once", "own")])
def test_a_tools_429_waits_and_spends_no_retry(capability, how):
    task = run(capability, how=how)
    waits = [
        event["delay_ms"] for event in reading.events(open_ledger(), task["task_id"]) if event["type"] == "retrying"
    ]
    assert (task["result"], waits) == (4, [200] * 3)


def test_an_uncaught_429_in_an_at_most_once_tool_goes_to_a_person(stack):
    task = stack.wait(submit_task.delay("throttle_once", {"how": "sdk"}).id, "NEED_HANDOVER")
    assert (task["status"], task["steps"]["main"]["attempts"]) == ("NEED_HANDOVER", 1)


def test_a_tool_can_end_the_processes_that_it_forks():
    assert run("end_a_fork")["result"] == 0


def test_a_tool_is_stopped_with_the_processes_that_it_started():
    result = submit_task.delay("hang_in_a_fork")
    [pid] = eventually(lambda: [event["data"] for event in reading.events(open_ledger(), result.id) if "data" in event])
    result.revoke()
    assert run("cached", city="Rome")["status"] == "SUCCEEDED"
    eventually(
        lambda: not any(each.pid == pid and each.info["status"] != "zombie" for each in psutil.process_iter(["status"]))
    )


def test_a_tool_can_ask_for_a_person(stack):
    assert stack.wait(submit_task.delay("fail", {"how": "person"}).id, "NEED_HANDOVER")["status"] == "NEED_HANDOVER"


def test_a_fallback_tool_follows_the_retries():
    task = run("live", city="Oslo", fresh=True)
    assert (task["result"], task["steps"]["main"]["attempts"]) == ("yesterday in Oslo", 3)


@pytest.mark.parametrize(
    ("capability", "code", "attempts"),
    [("hang", "agent_timeout", 2), ("crash", "worker_lost", 3)],
)
def test_a_hang_or_a_crash_frees_the_slot(capability, code, attempts):
    task = run(capability)
    assert (task["error"]["code"], task["steps"]["main"]["attempts"]) == (code, attempts)
    assert run("cached", city="Rome")["status"] == "SUCCEEDED"


def test_a_tool_that_holds_the_interpreter_for_longer_than_a_lease_runs_once():
    assert run("hog", seconds=5)["steps"]["main"] == {
        "status": "SUCCEEDED",
        "agent_id": "sample",
        "agent_version": "1.10",
        "attempts": 1,
        "result": 0,
        "error": None,
    }


@pytest.mark.parametrize(
    ("words", "status", "hint"),
    [
        ([f"{HERE}/sample_agents.py:Sampel"], 2, "did you mean Sample"),
        (["nowhere:Agent"], 2, "No module named 'nowhere'"),
        ([f"{HERE}/sample_agents.py:Mistyped"], 2, "did you mean timeout_ms"),
        ([f"{HERE}/sample_agents.py:NearMiss"], 2, "did you mean max_concurrency"),
        ([f"{HERE}/sample_agents.py:Broken"], 1, "model.onnx"),
        (["--agent", "sample"], 1, "reach worker module:AgentClass"),
    ],
)
def test_a_class_that_cannot_serve_says_why(cli, words, status, hint):
    assert hint in cli("worker", *words, "--concurrency", 1, status=status).stderr
