"""Workflows with large values, under a changing fleet, and with several features at once."""

import time

import pytest

from reach import ReachError, get_task
from reach.testing import Answer, eventually
from reach_routing.model.outcomes import of_reply
from reach_routing.workflows.submissions import Submission
from reach_tasks.fleet import changing
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.lifecycle import decisions, managing, replies
from tests.reach.cli.inline import reach
from tests.tasks.lifecycle.rig import HANGS, STUMBLES, step

LARGE = "x" * 400_000


def ticket_of(fake):
    return eventually(lambda: fake.calls)[0]["reply_to"].rpartition("/")[2]


def test_a_join_may_gather_more_through_inputs_than_one_step_may_be_given(rig):
    rig.script(part=LARGE, join=lambda call: len(call["params"]["all"]))
    join = step("join", "part", inputs={"all": "steps.part"}, approval=True)
    task_id = rig.submit(step("part", for_each="[1, 2, 3]"), join)
    decisions.resume(open_ledger(), rig.handover()["handover_id"], {}, "ann")
    assert rig.end(task_id)["result"] == 3

    task = rig.run(step("part"), step("copies", "part", inputs=dict.fromkeys("abc", "steps.part")))
    assert "REACH_MAX_PAYLOAD_BYTES" in task["error"]["message"]


def test_no_join_gathers_more_than_its_limit(rig):
    rig.main.answers("x" * 1_000_000)
    parts = [step(f"part{n}") for n in range(17)]
    task = rig.run(*parts, step("join", *(part["id"] for part in parts)), step("items", for_each=str(list(range(17)))))
    for name in ("join", "items"):
        assert task["steps"][name]["error"]["code"] == "too_large"
        assert "REACH_MAX_GATHER_BYTES" in task["steps"][name]["error"]["message"]
    assert "join" not in rig.sent


def test_a_routes_timeout_and_retries_beat_the_fleets(rig):
    rig.stack.apply(
        routes=[{"capability": "do", "targets": "main", "timeout_ms": 50, "retry_policy": {"max_retries": 3}}]
    )
    rig.main.answers(HANGS)
    task = rig.run(capability="do")
    assert (task["error"]["code"], task["steps"]["main"]["attempts"]) == ("agent_timeout", 4)


@pytest.mark.parametrize("fields", [{}, {"inputs": {"text": "params.text", "item": "item"}}, {"workflow": "inner"}])
def test_items_share_a_large_param_without_a_stored_copy_each(rig, fields):
    rig.stack.apply(workflows={"inner": {"chain": [step("first"), step("second")]}})
    rig.main.answers(STUMBLES, lambda call: [call["params"]["item"], len(call["params"]["text"])])
    task = rig.run(step("each", for_each="params.ids", **fields), params={"text": LARGE, "ids": list(range(8))})
    assert task["result"] == [[n, len(LARGE)] for n in range(8)]
    stored = [open_ledger().server.client().hvals(key + task["task_id"]) for key in (keys.TASK, keys.BLOBS)]
    assert sum(len(text) for texts in stored for text in texts) < 2 * len(LARGE)


def test_several_last_steps_give_a_map_even_if_all_are_skipped(rig):
    assert rig.run(step("a", when="false"), step("b", when="false"))["result"] == {"a": None, "b": None}


def test_a_running_task_follows_a_capability_that_is_renamed_with_an_alias(rig):
    rig.stack.apply(aliases={})
    card = {"agent_id": "third", "endpoint": rig.spare.url, "capabilities": ["old"]}
    changing.apply(open_ledger(), changing.FleetFile.read({"agents": [card]}), "ann")
    task_id = rig.submit(step("a", capability="old", approval=True))
    changing.unregister(open_ledger(), "third", "ann")
    rig.stack.apply(aliases={"old": "do"})
    decisions.resume(open_ledger(), rig.handover()["handover_id"], {}, "ann")
    assert rig.end(task_id)["agent_id"] == "main"


def test_a_persons_result_is_still_checked_when_its_capability_has_become_an_alias(rig):
    card = {"agent_id": "third", "endpoint": rig.spare.url, "capabilities": ["town"]}
    changing.apply(open_ledger(), changing.FleetFile.read({"agents": [card]}), "ann")
    rig.submit(step("a", capability="town", approval=True))
    changing.unregister(open_ledger(), "third", "ann")
    rig.stack.apply(aliases={"town": "city"})
    with pytest.raises(ReachError, match=r"result\.city"):
        decisions.complete(open_ledger(), rig.handover()["handover_id"], {"city": 7}, "ann")


def test_a_workflow_outlives_the_agent_that_its_rule_names(rig):
    card = {"agent_id": "third", "endpoint": rig.spare.url, "capabilities": ["do"], "priority": -1}
    ruled = step("a", on_fail=[{"fallback_agent": "third"}])
    changing.apply(
        open_ledger(), changing.FleetFile.read({"agents": [card], "workflows": {"w": {"steps": [ruled]}}}), "ann"
    )
    changing.unregister(open_ledger(), "third", "ann")
    rig.main.answers(STUMBLES, "fine")
    assert rig.run(workflow="w")["result"] == "fine"
    with pytest.raises(ReachError, match=r"invalid_workflow.*third"):
        rig.submit(ruled)


def test_an_unknown_outcome_is_resumed_at_the_agent_that_knows_its_key(rig):
    rig.main.answers(Answer(body={"status": "failed_retryable"}))
    rig.spare.answers(Answer(hang_up=True), "paid once")
    task_id = rig.submit(capability="pay")
    handover = rig.handover()
    rig.main.answers("paid twice")
    decisions.resume(open_ledger(), handover["handover_id"], {}, "ann")
    assert rig.end(task_id)["result"] == "paid once"


@pytest.mark.parametrize("ending", ["reply", "timeout", "cancel"])
def test_an_approved_payment_that_is_deferred(rig, ending):
    rig.stack.apply(
        routes=[{"capability": "pay", "targets": "main", "timeout_ms": 300 if ending == "timeout" else None}]
    )
    rig.main.answers(Answer(status=202))
    task_id = rig.submit(step("pay", capability="pay", approval=True))
    decisions.resume(open_ledger(), rig.handover()["handover_id"], {}, "ann")
    ticket = ticket_of(rig.main)
    if ending == "reply":
        replies.accept(open_ledger(), ticket, of_reply({"result": "paid"}))
        assert rig.end(task_id)["result"] == "paid"
    else:
        if ending == "cancel":
            managing.cancel(open_ledger(), task_id, "ann")
        assert rig.handover()["reason"] == "outcome_unknown"
    with pytest.raises(ReachError, match="stale_reply"):
        replies.accept(open_ledger(), ticket, of_reply({"result": "again"}))
    assert len(rig.main.calls) == 1


def test_a_deadline_ends_a_backoff_and_an_approval(rig):
    rig.main.answers(Answer(status=429, headers={"Retry-After": "1"}))
    task = rig.run(step("backs_off"), step("asks", approval=True), deadline_ms=600)
    time.sleep(0.7)
    assert task == get_task(task["task_id"])
    assert (task["error"]["code"], open_ledger().handovers.count()) == ("deadline_exceeded", 0)
    assert len(rig.main.calls) <= 1


def test_a_cancel_reaches_a_call_whose_own_caller_has_ended(rig):
    cards = [
        {"agent_id": "main", "endpoint": rig.main.url, "capabilities": ["do"], "may_call": "*"},
        {"agent_id": "spare", "endpoint": rig.spare.url, "capabilities": ["shared"], "may_call": "*"},
        {"agent_id": "absent", "endpoint": rig.spare.url, "capabilities": ["later"]},
    ]
    changing.apply(open_ledger(), changing.FleetFile.read({"agents": cards}), "ann")
    for fake in (rig.main, rig.spare):
        fake.answers(Answer(status=202))
    top = rig.submit(capability="do")
    middle = replies.attempt_of(open_ledger(), ticket_of(rig.main)).call(Submission(capability="shared"), 1)
    bottom = replies.attempt_of(open_ledger(), ticket_of(rig.spare)).call(Submission(capability="later"), 1)
    replies.accept(open_ledger(), ticket_of(rig.spare), of_reply({"result": "begun"}))
    managing.cancel(open_ledger(), top, "ann")
    assert [get_task(each)["status"] for each in (top, middle, bottom)] == ["TERMINATED", "SUCCEEDED", "TERMINATED"]


def test_a_cancel_says_when_it_leaves_a_nested_payment_in_doubt(rig):
    card = {"agent_id": "spare", "endpoint": rig.spare.url, "capabilities": ["shop"], "may_call": "*"}
    payer = {"agent_id": "main", "endpoint": rig.main.url, "capabilities": [{"name": "pay", "at_most_once": True}]}
    changing.apply(open_ledger(), changing.FleetFile.read({"agents": [card, payer]}), "ann")
    for fake in (rig.main, rig.spare):
        fake.answers(Answer(status=202))
    top = rig.submit(capability="shop")
    payment = replies.attempt_of(open_ledger(), ticket_of(rig.spare)).call(Submission(capability="pay"), 1)
    ticket_of(rig.main)
    assert "a person must settle it" in reach("cancel", top).stdout
    assert rig.handover()["task_id"] == payment
    assert "a person" not in reach("cancel", rig.submit(capability="shop")).stdout
