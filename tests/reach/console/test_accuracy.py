"""The console says what happened, counts what it leaves out, and acts on what it showed."""

import threading

import pytest
from playwright.sync_api import expect

from reach import submit_task
from reach.gateway.console import TracedStep
from reach.testing import Answer, eventually
from reach_routing.model.spans import Span
from reach_tasks.fleet import rolling_out
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import decisions, managing
from reach_tasks.reports import traces
from tests.reach.console.pages import expect_status, press, region, waiting


@pytest.fixture(scope="module")
def site(browser, bare):
    bare.agent("echo", "echo", lambda call: Answer(call["params"]))
    bare.agent("picky", "check", lambda call: Answer(status=400) if call["params"].get("n") != 0 else Answer("fine"))
    bare.agent("bank", [{"name": "pay", "at_most_once": True}])
    bare.agent("next", "check")
    bare.apply(routes=[{"capability": "check", "targets": "picky"}])
    bare.workers("echo", "picky", "bank")
    bare.gateway()
    return bare


def fan_out(capability, size, **more):
    step = {"id": "a", "capability": capability, "for_each": "params.all", "inputs": {"n": "item"}} | more
    return submit_task.delay(steps=[step], params={"all": list(range(size))}).id


def test_a_fan_out_has_plain_counts_and_each_item_opens(site, visit):
    task_id = fan_out("check", 5, min_success=1)
    page = visit(f"#/tasks/{task_id}")
    expect(page.locator(".node .counts")).to_have_text("1 succeeded, 4 failed")
    page.locator(".node").click()
    press(page, "a[3] failed")
    expect(page.locator(".step")).to_contain_text('"n": 3')
    expect(page.locator(".step .cause")).to_contain_text("400")
    region(page, "Waterfall").get_by_role("button", name="a[0]").click()
    expect(page.locator(".step")).to_contain_text('"fine"')
    assert TracedStep(**site.call("GET", f"/v1/tasks/{task_id}/trace/a[0]")).parent == "a"


def test_handovers_and_items_past_the_first_few_are_counted_and_reached(site, visit):
    page = visit(f"#/tasks/{(task_id := fan_out('echo', 102, approval=True))}")
    page.get_by_text("And 97 more handovers").click()
    expect(page.get_by_role("link", name="Decide")).to_have_count(102)
    expect(page.locator(".node")).to_contain_text("needs a person")
    page.locator(".node").click()
    page.get_by_label("Which items").select_option(label="101 to 102 of 102")
    expect(page.locator(".parts button")).to_have_text(["a[100] needs a person", "a[101] needs a person"])
    page.get_by_role("link", name="Decide").first.click()
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    managing.cancel(open_ledger(), task_id, "ana")
    expect(page.get_by_text("Its task was stopped.")).to_be_visible()


def test_spans_that_ran_are_kept_before_those_that_never_started():
    unstarted = [Span(f"a[{n}]", "queue", "x", 0, outcome="terminated") for n in range(300)]
    ran = [Span(f"b[{n}]", "attempt", "x", 0, outcome="success") for n in range(300)]
    assert traces._most_useful(unstarted + ran[:60]) == unstarted[:140] + ran[:60]
    assert traces._most_useful(unstarted + ran) == unstarted[:5] + ran[:195]


def test_a_loop_counts_its_rounds_and_each_opens(site, visit):
    site.fakes["bank"].answers({"done": False}, {"done": True})
    step = {"id": "a", "capability": "pay", "repeat": {"until": "result.done", "max": 5}}
    page = visit(f"#/tasks/{submit_task.delay(steps=[step]).id}")
    expect(page.locator(".node")).to_contain_text("succeeded2 rounds, at most 5")
    expect(page.locator(".span .who small")).to_have_text(["bank, round 1", "bank, round 2"])
    page.locator(".node").click()
    press(page, "Round 1 succeeded")
    expect(page.locator(".step")).to_contain_text('"done": false')


def test_an_unmet_requirement_has_its_cause_and_edited_params_are_shown(site, visit):
    step = {"id": "a", "capability": "echo", "require": "result.n < 5", "on_fail": [{"action": "NEED_HANDOVER"}]}
    task_id = submit_task.delay(steps=[step], params={"n": 9}).id
    decisions.resume(open_ledger(), waiting(task_id)["handover_id"], {"n": 4}, "ana")
    page = visit(f"#/tasks/{task_id}")
    expect(page.locator(".span .badge")).to_have_text(["require unmet", "resumed", "success"])
    expect(page.locator(".span .cause")).to_contain_text("does not meet `result.n < 5`")
    expect(page.locator("[data-key='Params as submitted']")).to_contain_text('"n": 9')
    expect(page.locator("[data-key='Params of a']")).to_contain_text('ana edited n.{\n  "n": 4')


def test_after_a_cancel_in_mid_payment_only_what_can_be_done_is_offered(site, visit, cli):
    go_on = threading.Event()
    bank = site.fakes["bank"].answers(lambda call: go_on.wait(60))
    calls, task_id = len(bank.calls), submit_task.delay("pay", {}).id
    eventually(lambda: len(bank.calls) > calls)
    page = visit(f"#/tasks/{task_id}")
    press(page, "Cancel task")
    press(page, "Cancel task")
    expect(page.get_by_text("The task was cancelled. Nothing more starts.")).to_be_visible()
    go_on.set()
    expect(page.locator(".heading button")).to_have_count(0)
    page.get_by_role("link", name="Decide").click()
    expect(region(page, "Params").get_by_role("button")).to_have_text(["Complete…", "Reject…"])
    assert "resume" not in cli("handover", "show", waiting(task_id)["handover_id"]).stdout
    press(page, "Reject…")
    decisions.complete(open_ledger(), waiting(task_id)["handover_id"], {}, "ana")
    press(page, "Reject")
    expect(page.get_by_role("dialog")).to_contain_text("it was completed by ana")


def test_retry_and_cancel_leave_a_later_run_alone(site, visit):
    gate = {"id": "a", "capability": "check", "approval": True}
    task_id = submit_task.delay(steps=[gate]).id

    def fail():
        decisions.resume(open_ledger(), waiting(task_id)["handover_id"], {}, "ana")
        assert site.wait(task_id)["status"] == "FAILED"

    page = visit(f"#/tasks/{task_id}")
    press(page, "Cancel task")
    fail()
    site.fakes["picky"].answers(Answer(body={"status": "need_handover", "error": "help"}), Answer(status=400))
    managing.retry(open_ledger(), task_id, "ana")
    waiting(task_id)
    page.get_by_role("dialog").get_by_role("button", name="Cancel task").click()
    expect(page.get_by_role("dialog")).to_contain_text("retried since you looked")
    press(page, "Back")
    fail()
    press(page, "Retry")
    managing.retry(open_ledger(), task_id, "ana")
    site.wait(task_id)
    page.get_by_role("dialog").get_by_role("button", name="Retry").click()
    expect(page.get_by_role("dialog")).to_contain_text("retried since you looked")
    expect_status(page, "failed")
    assert open_ledger().tasks.open(task_id).state.round == 2


def test_the_list_shows_the_time_it_is_ordered_by_and_the_agent_that_failed(site, visit):
    site.fakes["picky"].answers(Answer(status=400))
    steps = [{"id": "a", "capability": "check"}, {"id": "b", "capability": "echo"}]
    failed = submit_task.delay(steps=[*steps, {"id": "c", "capability": "echo", "depends_on": "b"}]).id
    site.wait(failed)
    waiting(
        submit_task.delay(steps=[steps[1], {"id": "c", "capability": "pay", "approval": True, "depends_on": "b"}]).id
    )
    rows = visit("#/tasks").locator("table.tasks tbody tr")
    expect(rows.nth(0).locator("[data-label=When]")).to_contain_text("submitted")
    expect(rows.nth(0).locator("[data-label=Agent]")).to_have_text("–")
    expect(rows.nth(1).locator("[data-label=When]")).to_contain_text("ended")
    expect(rows.nth(1).locator("[data-label=Agent]")).to_have_text("picky")


def test_a_rollback_says_what_it_ends_and_gives_no_work_to_an_unjudged_candidate(site, visit):
    ledger = open_ledger()

    def start():
        site.call("POST", "/v1/rollouts", {"capability": "check", "candidate": "next", "steps": [50, 100]})
        return ledger.fleet.fresh().revision

    stage, page = start(), visit("#/changes")
    page.get_by_role("button", name=f"Undo #{stage}…").dblclick()
    expect(page.get_by_role("dialog")).to_contain_text("This ends the rollout of next for check.")
    press(page, "Roll back")
    expect(region(page, "Rollouts").locator(".badge")).to_have_text("rolled back")
    expect(page.locator("dialog")).to_have_count(0)

    stage = start()
    running = ledger.fleet.fresh_and_stored()[1].rollouts["check"]
    rolling_out._move(ledger, running, running.advanced().advanced())
    expect(region(page, "Rollouts").locator(".badge")).to_have_text("promoted")
    press(page, f"Undo #{stage + 1}…")
    expect(page.get_by_role("dialog")).to_contain_text("This undoes the promotion of next for check.")
    expect(page.get_by_role("dialog")).to_contain_text("so all of check goes to picky")
    press(page, "Roll back")
    expect(region(page, "Rollouts")).to_contain_text("a later revision undid its promotion")
    expect(region(page, "Rollouts").locator(".badge")).to_have_text("rolled back")
    assert list(ledger.fleet.fresh().plain_route("check").targets) == ["picky"]
