"""Checkpoints and waits, in a worker and under `reach serve`."""

import itertools
import time
from pathlib import Path

import httpx
import pytest

from reach import ReachClient, ReachError, get_task, submit_task
from reach.local.listening import free_port
from reach.local.supervisor import reach
from reach.testing import Stack, eventually, run_tool
from reach_tasks.ledger import keys
from reach_tasks.lifecycle import decisions, managing, reading
from tests.tasks.agents.durable_agents import Clerk

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def paid_file(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PAID_CALLS", str(path := tmp_path_factory.mktemp("paid") / "paid"))
        yield path


@pytest.fixture
def paid(paid_file):
    paid_file.write_text("")
    return lambda: paid_file.read_text().splitlines()


@pytest.fixture(scope="module", params=["worker", "served"])
def site(request, paid_file, tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("durable")) as stack:
        stack.apply(retry_policy={"max_retries": 0})
        stack.gateway()
        stack.python_agent("durable_agents:Desk", 50, HERE)
        stack.is_served = request.param == "served"
        if not stack.is_served:
            stack.python_agent("durable_agents:Clerk", 2, HERE)
        else:
            stack.run(reach("serve", "durable_agents:Clerk", "--port", free_port()), "serve", HERE)
            eventually(lambda: "clerk" in stack.ledger.fleet.fresh().cards)
            stack.workers("clerk")
        with ReachClient(stack.gateway_url, stack.admin_token) as stack.client:
            yield stack


def chunks(handle):
    kept = []
    for event in handle.stream(timeout=30):
        kept = [] if event["type"] == "reset" else [*kept, event["data"]] if "data" in event else kept
    return kept


def test_a_tool_goes_through_every_kind_of_wait_and_pays_for_nothing_twice(site, paid):
    handle = submit_task.delay("clerk.refund", session_id=f"s{time.time()}")
    asked = site.client.get(handle.id, wait=30)
    [question] = asked["questions"]
    assert (asked["status"], question["question"], asked["steps"]["main"]["checkpoints"]) == (
        "NEED_INPUT",
        "Which order?",
        3,
    )
    assert site.ledger.waits.by_agent() == {"clerk": 1}
    with pytest.raises(ReachError, match="invalid_params"):
        site.client.answer(handle.id, 7)
    assert {"type": "question", **question} in itertools.islice(handle.stream(timeout=10), 3)
    site.client.signal(handle.id, "back", "early secret")
    site.client.answer(handle.id, "secret order")
    with pytest.raises(ReachError, match=r"question_closed|task_finished"):
        site.client.answer(handle.id, "A-2", question_id=question["question_id"])
    assert handle.get(timeout=30)["result"] == [*paid(), 2020, "secret order", "early secret", 1]

    assert chunks(handle) == ["draft", "asks"]
    assert not any(event["type"] == "question" for event in handle.stream(timeout=10))
    assert not any("secret" in log.read_text() for log in site.folder.glob("*.log"))
    managing.delete(site.ledger, handle.id)
    assert site.ledger.server.client().keys(f"*{handle.id}*") == []


def test_a_branch_that_suspends_lets_the_others_checkpoints_finish(site, paid):
    task_id = submit_task.delay("clerk.branches").id
    site.wait(task_id, "NEED_INPUT")
    site.client.answer(task_id, "yes")
    assert site.wait(task_id)["result"] == [*paid(), "yes", 1]


def test_a_checkpoint_owns_the_calls_and_chunks_of_its_threads_and_starts_afresh_after_a_forward(site, paid):
    handle = submit_task.delay("clerk.threaded", {"got": []})
    assert chunks(handle) == ["fetching"] * 4
    assert handle.get(timeout=30)["result"] == paid() and len(paid()) == 5


def test_async_calls_and_checkpoints_take_no_threads(site):
    more_threads, results = site.client.call("clerk.many")
    assert results == list(range(40)) and more_threads < 10


def test_a_tool_that_swallows_a_suspension_is_suspended_all_the_same(site):
    task_id = submit_task.delay("clerk.stubborn").id
    site.wait(task_id, "NEED_INPUT")
    site.client.answer(task_id, "really")
    assert site.wait(task_id)["result"] == "really"


def test_a_timeout_is_excused_only_while_the_tool_gets_on(site, paid):
    steady, wandering = submit_task.delay("clerk.crawl", {"names": ["a", "a"]}), submit_task.delay("clerk.crawl")
    assert site.wait(steady.id)["result"] == "done"
    ended = site.wait(wandering.id)
    assert ended["steps"]["main"]["attempts"] == 2  # its second replayed nothing, and so was its last
    assert len(paid()) <= 4


def test_a_nested_calls_question_and_signals_go_through_the_top_task_whose_caller_is_suspended(site):
    task_id = submit_task.delay("clerk.delegate").id
    site.client.signal(task_id, "code", 1)
    eventually(lambda: get_task(task_id).get("waiting", {}).get("kind") == "call")
    assert [each["question"] for each in get_task(task_id)["questions"]] == ["Sure?"]
    site.client.answer(task_id, True)
    eventually(lambda: get_task(task_id)["status"] == "WAITING")
    site.client.signal(task_id, "code", 2)
    assert site.wait(task_id)["result"] == [True, 1, 2]


@pytest.mark.parametrize("comes", ["early", "queue", "reject"])
def test_a_nested_question_lets_the_sessions_next_task_go_and_no_write_is_lost(site, comes):
    first = submit_task.delay("clerk.count", {"confirm": True}, session_id=comes)
    if comes != "early":
        site.wait(first.id, "NEED_INPUT")
    second = submit_task.delay("clerk.count", session_id=comes, session_mode=comes.replace("early", "queue"))
    assert second.get(timeout=20)["result"] == 1
    site.client.signal(first.id, "code", 1)
    site.client.signal(first.id, "code", 2)
    site.client.answer(first.id, True)
    assert first.get(timeout=20)["result"] == 2


def test_a_nested_sleep_lets_the_sessions_next_task_go(site):
    first = submit_task.delay("clerk.count", {"nap": True}, session_id="nap")
    assert submit_task.delay("clerk.count", session_id="nap").get(timeout=20)["result"] == 1
    first.revoke()


def test_a_cancel_closes_a_nested_question(site):
    task_id = submit_task.delay("clerk.delegate").id
    site.wait(task_id, "NEED_INPUT")
    assert "questions" not in site.client.cancel(task_id)
    assert site.ledger.waits.by_agent() == {} and site.ledger.waits.questions(task_id)[1] == []


def test_a_nested_calls_approval_shows_on_the_top_task_and_ends_a_wait(site, paid, cli):
    url, headers = f"{site.gateway_url}/v1/tasks?wait=60", {"Authorization": f"Bearer {site.admin_token}"}
    answered = httpx.post(url, json={"capability": "clerk.payout"}, headers=headers, timeout=30)
    task_id, [shown] = answered.json()["task_id"], answered.json()["nested_handovers"]
    assert (answered.status_code, shown["step_id"], shown["reason"]) == (200, "pay", "approval")
    assert site.wait(task_id, "WAITING")["nested_handovers"] == [shown]
    assert f"reach handover show {shown['handover_id']}" in " ".join(cli("status", task_id).stdout.split())
    assert cli.json("handover", "show", shown["handover_id"])["tenant"] == answered.json()["tenant"]
    decisions.resume(site.ledger, shown["handover_id"], {}, "test")
    assert [site.wait(task_id)["result"]] == paid()
    assert not site.ledger.server.client().exists(keys.NESTED_HANDOVERS + task_id)
    assert "a call below it waits for a person" in cli("trace", task_id).stdout


def test_payments_inside_a_replayed_checkpoint_and_after_it_are_each_made_once(site, paid):
    assert site.client.call("clerk.instalments", timeout=20) == paid()
    assert [line.split()[0] for line in paid()] == ["1", "1", "2"]


def test_an_async_tool_does_not_wait_for_its_reports_and_loses_none(site, paid, paid_file):
    handle, redis = submit_task.delay("clerk.chatter"), site.ledger.server.client()
    next(handle.stream(timeout=30))
    redis.client_pause(30_000, all=False)
    try:
        paid_file.write_text("paused\n")
        eventually(lambda: paid()[1:])
    finally:
        redis.client_unpause()
    assert handle.get(timeout=30)["warnings"] == ["step main: late"]
    events = [each for each in reading.events(site.ledger, handle.id) if each["type"] in ("progress", "published")]
    assert [each.get("data") for each in events] == [{"n": 0}, {"n": 1}, {"n": 2}, None]


def test_a_resume_keeps_checkpoints_unless_it_edits_the_params(site, paid):
    task_id = submit_task.delay("clerk.review", {"text": "old"}).id
    for edits in ({"text": "old"}, {"text": "new"}):
        site.wait(task_id, "NEED_HANDOVER")
        handed = [event for event in reading.events(site.ledger, task_id) if event["type"] == "handed_over"]
        decisions.resume(site.ledger, handed[-1]["handover_id"], edits, "test")
    assert site.wait(task_id)["result"] == paid()[1]
    assert [line.split()[0] for line in paid()] == ["old", "new"]


def test_checkpoints_are_bounded(site):
    """The ledger keeps both bounds, so each kind of site tries one."""
    count, size, kept = (17, 1_000_000, 16) if site.is_served else (1001, 2, 1000)
    task = site.wait(submit_task.delay("clerk.hoard", {"count": count, "size": size}).id)
    assert (task["error"]["code"], task["steps"]["main"]["checkpoints"]) == ("too_large", kept)


def test_an_at_most_once_tool_that_suspends_goes_to_a_person(site, paid):
    task_id = submit_task.delay("clerk.once").id
    site.wait(task_id, "NEED_HANDOVER")
    assert reading.events(site.ledger, task_id)[-1]["reason"] == "outcome_unknown" and len(paid()) == 1


def test_run_tool_needs_no_redis(paid):
    given = {"answers": ["A-1"], "signals": {"back": [9]}, "calls": {"desk.fresh": "it", "desk.echo": 1}}
    result = run_tool(Clerk(), "clerk.refund", **given)
    assert result == [paid()[0], "it", paid()[1], "it", 2020, "A-1", 9, 1]
    assert run_tool(Clerk(), "clerk.branches", **given) == [paid()[2], "A-1", 1]
    with pytest.raises(AssertionError, match="would wait for ever"):
        run_tool(Clerk(), "clerk.refund", **given | {"signals": {}})
    with pytest.raises(ReachError, match="invalid_params"):
        run_tool(Clerk(), "clerk.refund", **given | {"answers": [7]})
    with pytest.raises(ReachError, match="outcome_unknown"):
        run_tool(Clerk(), "clerk.once")


@pytest.mark.parametrize("site", ["worker"], indirect=True)
@pytest.mark.parametrize("wanted", ["turn", "slot"])
def test_a_caller_that_waits_for_an_approval_gives_way_to_other_work(site, paid, wanted):
    session = {"session_id": "giving way"} if wanted == "turn" else {}
    callers = [submit_task.delay("clerk.patient", **session).id for _ in range(1 if session else 2)]
    approvals = [eventually(lambda each=each: get_task(each).get("nested_handovers"))[0] for each in callers]
    assert submit_task.delay("clerk.many", **session).get(timeout=30)["status"] == "SUCCEEDED"
    for approval in approvals:
        decisions.resume(site.ledger, approval["handover_id"], {}, "test")
    assert sorted(site.wait(each)["result"] for each in callers) == sorted(paid())
