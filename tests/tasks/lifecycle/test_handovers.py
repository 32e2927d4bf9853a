"""The inbox: what puts a step there, and what a person can do with it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook

from reach import ReachError, get_task
from reach.testing import eventually
from reach_tasks.fleet import tokens
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import decisions, managing, reading
from reach_tasks.reports import overview
from tests.reach.cli.inline import reach, reach_json
from tests.tasks.lifecycle.rig import ASKS, REFUSES, STUMBLES, statuses, step

TO_A_PERSON = [{"action": "NEED_HANDOVER"}]


@pytest.mark.parametrize(
    ("answer", "fields", "reason", "calls"),
    [
        (ASKS, {}, "agent", 1),
        (STUMBLES, {"on_fail": TO_A_PERSON}, "rule", 1),
        (REFUSES, {"on_fail": [{"action": "need_handover", "condition": "FAILED_FINAL"}]}, "rule", 1),
        ("wrong", {"on_fail": TO_A_PERSON, "require": "result == 'right'"}, "rule", 1),
        ("right", {"approval": True}, "approval", 0),
    ],
)
def test_each_way_into_the_inbox_and_out_again(rig, answer, fields, reason, calls):
    rig.script(a=answer)
    task_id = rig.submit(step("a", params={"n": 1}, **fields), step("b", "a"), step("other"), step("on", "other"))
    eventually(lambda: statuses(get_task(task_id))["on"] == "SUCCEEDED" and open_ledger().handovers.count())
    [row] = reach_json("handover", "list")
    assert (row["task_id"], row["step_id"], row["reason"], row["params"]) == (task_id, "a", reason, {"n": 1})
    assert (get_task(task_id)["status"], rig.counts["a"], rig.counts["b"]) == ("NEED_HANDOVER", calls, 0)
    rig.script(a="right")
    reach("handover", "resume", row["handover_id"])
    assert (rig.end(task_id)["status"], rig.counts["a"], rig.counts["b"]) == ("SUCCEEDED", calls + 1, 1)
    assert reach_json("handover", "list") == []


def test_a_rule_hands_over_once(rig):
    rig.script(a=STUMBLES)
    task_id = rig.submit(step("a", on_fail=TO_A_PERSON))
    decisions.resume(open_ledger(), rig.handover()["handover_id"], {}, "ann")
    assert (rig.end(task_id)["status"], rig.counts["a"]) == ("FAILED", 3)


def test_an_approval_is_for_the_params_shown_with_the_edits_over_them(rig):
    rig.stack.apply(workflows={"w": {"chain": [step("a", capability="city", approval=True), step("b")]}})
    task_id = rig.submit(workflow="w", params={"city": "Olso", "note": "not for a"})
    row = rig.handover()
    assert row["params"] == {"city": "Olso"}
    reach("handover", "resume", row["handover_id"], "--params", '{"city": "Oslo"}')
    rig.end(task_id)
    assert rig.sent == {"a": {"city": "Oslo"}, "b": {"city": "Oslo", "note": "not for a"}}
    [decided] = [event for event in reading.events(open_ledger(), task_id) if event["type"] == "decided"]
    assert (decided["decision"], decided["edited"], bool(decided["by"])) == ("resume", ["city"], True)


def test_a_param_that_only_picks_the_route_is_shown_and_can_be_edited(rig):
    rig.stack.apply(routes=[{"capability": "city", "when": "params.region == 'eu'", "targets": ["main"]}])
    task_id = rig.submit(step("a", capability="city", approval=True), params={"city": "Oslo", "region": "eu", "n": 1})
    row = rig.handover()
    assert row["params"] == {"city": "Oslo", "region": "eu"}
    decisions.resume(open_ledger(), row["handover_id"], {"region": "eu"}, "ann")
    assert rig.end(task_id)["result"] == {"city": "Oslo"}


def test_an_approved_step_keeps_a_route_that_reads_all_its_params(rig):
    rig.stack.apply(routes=[{"capability": "city", "when": "'vip' in params", "targets": ["main"]}])
    task_id = rig.submit(step("a", capability="city", approval=True), params={"city": "Oslo", "vip": 1})
    decisions.resume(open_ledger(), rig.handover()["handover_id"], {}, "ann")
    assert rig.end(task_id)["result"] == {"city": "Oslo"}


@pytest.mark.parametrize(
    ("capability", "words", "cause"),
    [
        ("city", ["resume", "--params", '{"city": 7}'], "params.city"),
        ("city", ["resume", "--params", '{"cty": "Oslo"}'], "cty"),
        ("loose", ["resume", "--params", '{"cty": "Oslo"}'], "cty"),
        ("do", ["resume", "--params", '{"n": NaN}'], "params.n"),
        ("city", ["complete", "--result", '{"town": "Oslo"}'], "city"),
    ],
)
def test_what_breaks_a_schema_is_refused_and_the_handover_stays_open(rig, capability, words, cause):
    rig.submit(step("a", capability=capability, approval=True), params={"city": "Oslo"})
    row = rig.handover()
    assert cause in reach("handover", *words, row["handover_id"], status=1).stderr
    assert (rig.handover(), rig.sent) == (row, {})


def test_complete_gives_the_result_and_calls_no_agent(rig):
    task_id = rig.submit(step("a", approval=True), step("b", "a", inputs={"a": "steps.a"}))
    reach("handover", "complete", rig.handover()["handover_id"], "--result", "[]")
    assert (rig.end(task_id)["result"], list(rig.sent)) == ({"a": []}, ["b"])


def test_reject_ends_the_task_and_closes_its_other_handovers(rig):
    task_id = rig.submit(step("a", approval=True, optional=True), step("b", approval=True), step("c", "a"))
    reach("handover", "reject", rig.inbox(2)["a"]["handover_id"], "--reason", "too dear")
    task = get_task(task_id)
    assert (task["status"], task["error"]["code"], open_ledger().handovers.count(), rig.sent) == (
        "TERMINATED",
        "rejected",
        0,
        {},
    )
    assert task["error"]["message"].endswith("rejected step a: too dear")
    assert "task_not_failed" in reach("retry", task_id, status=1).stderr


def test_the_first_of_racing_decisions_wins(rig):
    task_id = rig.submit(step("a", approval=True))
    handover_id = rig.handover()["handover_id"]
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(decisions.complete, open_ledger(), handover_id, n, f"person {n}") for n in range(8)]
    [winner] = [n for n, each in enumerate(tries) if each.exception() is None]
    assert {each.exception().code for each in tries if each.exception()} == {"handover_not_found"}
    assert get_task(task_id)["result"] == winner
    assert [event["by"] for event in reading.events(open_ledger(), task_id) if event["type"] == "decided"] == [
        f"person {winner}"
    ]


def test_each_item_and_a_nested_workflow_can_need_approval(rig):
    rig.stack.apply(workflows={"inner": {"steps": [step("x")]}})
    task_id = rig.submit(
        step("each", for_each="[1, 2]", inputs={"n": "item"}, approval=True),
        step("in", workflow="inner", params={"n": 3}, approval=True),
    )
    for row in rig.inbox(3).values():
        decisions.resume(open_ledger(), row["handover_id"], {"n": row["params"]["n"] * 10}, "ann")
    assert rig.end(task_id)["result"] == {"each": [{"n": 10}, {"n": 20}], "in": {"n": 30}}


def test_show_gives_what_the_last_three_hops_were_sent_and_answered(rig):
    inner = {"chain": [step("ask")]}
    outer = {"chain": [step("a"), step("b"), step("c", capability="city"), step("in", workflow="inner")]}
    rig.stack.apply(workflows={"inner": inner, "outer": outer})
    rig.script(b={"city": "Rome"}, **{"in/ask": ASKS})
    rig.submit(workflow="outer", params={"n": 1})
    hops = reach_json("handover", "show", (handover_id := rig.handover()["handover_id"]))["hops"]
    assert [(hop["step_id"], hop["input"], hop["output"]) for hop in hops] == [
        ("b", {"n": 1}, {"city": "Rome"}),
        ("c", {"city": "Rome"}, {"city": "Rome"}),
        ("in/ask", {"n": 1, "city": "Rome"}, None),
    ]
    assert "please look" in reach("handover", "show", handover_id).stdout


def test_a_long_inbox_holds_no_worker_and_is_listed_in_full(rig):
    task_id = rig.submit(step("each", for_each="params.ns", approval=True), params={"ns": list(range(520))})
    eventually(lambda: open_ledger().handovers.count() == 520)
    assert {(row["queued"], row["running"]) for row in overview.agents(open_ledger())} == {(0, 0)}
    assert rig.run(step("a"))["status"] == "SUCCEEDED"
    assert len({row["handover_id"] for row in reach_json("handover", "list")}) == 520
    assert "oldest 50 of 520" in reach("handover", "list").stdout
    managing.cancel(open_ledger(), task_id, "ann")
    assert open_ledger().handovers.count() == 0


def test_expiry_rejects_it(rig):
    rig.stack.apply(handover={"expires_ms": 200})
    task = rig.run(step("a", approval=True))
    assert (task["status"], task["error"]["code"], rig.sent) == ("TERMINATED", "rejected", {})
    assert "expired" in task["error"]["message"]


def test_each_handover_is_announced_with_a_signature_and_no_payload(rig):
    receiver = rig.stack.fake("receiver", STUMBLES, {})
    rig.stack.apply(handover={"notify_url": receiver.url})
    control = rig.stack.control()
    task_id = rig.submit(step("a", approval=True), step("b", approval=True), params={"secret": "s3cret"})
    eventually(lambda: len(receiver.calls) == 3)  # the first delivery is refused, and made again
    rig.stack.kill(control)
    notices = [
        Webhook(tokens.webhook_secret(open_ledger(), "")).verify(call.text, call.headers) for call in receiver.calls
    ]
    expected = {(task_id, name, row["handover_id"]) for name, row in rig.inbox(2).items()}
    assert {(notice["task_id"], notice["step_id"], notice["handover_id"]) for notice in notices} == expected
    assert "s3cret" not in json.dumps(notices)


def test_with_everything_restarted_a_handover_is_kept_and_an_expiry_still_holds(rig):
    kept = rig.submit(step("kept", approval=True))
    for worker in rig.workers:
        rig.stack.kill(worker)
    rig.stack.apply(handover={"expires_ms": 50})
    late = rig.submit(step("late", approval=True))
    rows = rig.inbox(2)
    time.sleep(0.1)
    rig.stack.kill(rig.stack.redis)
    rig.stack.start_redis()
    rig.stack.configure()
    with pytest.raises(ReachError, match="handover_not_found"):
        decisions.resume(open_ledger(), rows["late"]["handover_id"], {}, "ann")
    decisions.resume(open_ledger(), rows["kept"]["handover_id"], {}, "ann")
    rig.workers = rig.stack.workers("main", "spare")
    assert (rig.end(kept)["status"], get_task(late)["status"], list(rig.sent)) == ("SUCCEEDED", "TERMINATED", ["kept"])
