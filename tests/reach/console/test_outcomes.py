"""What the console says of calls that may have happened, that fail, and that wait."""

import threading

import pytest
from playwright.sync_api import expect

from reach import submit_task
from reach.testing import Answer, eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import decisions, handovers
from tests.reach.console.pages import expect_status, press, region, waiting


@pytest.fixture(scope="module")
def site(browser, bare, pytestconfig):
    bare.python_agent("rewording:Clerk", cwd=pytestconfig.rootpath / "tests/reach/console")
    bare.agent("bank", [{"name": "pay", "at_most_once": True}], version="2.1")
    bare.agent("chat", "chat")
    bare.start(retry_policy={"max_retries": 1})
    bare.gateway()
    return bare


def open_handover(visit, row):
    return visit(f"#/inbox/{row['handover_id']}")


def test_a_call_that_went_through_shows_its_result_and_is_repeated_only_on_confirmation(site, visit):
    bank = site.fakes["bank"].answers({"fee": 9.0}, {"fee": 1})
    step, calls = {"id": "a", "capability": "pay", "require": "result.fee < 5"}, len(bank.calls)
    task_id = submit_task.delay(steps=[step | {"on_fail": [{"action": "NEED_HANDOVER"}]}]).id
    row = waiting(task_id)
    page = open_handover(visit, row)
    expect(region(page, "pay")).to_contain_text('"fee": 9.0')
    expect(region(page, "pay")).to_contain_text(row["idempotency_key"])
    expect(region(page, "Open handovers")).to_contain_text("already happened")
    press(page, "Complete…")
    expect(page.get_by_label("Result, as JSON")).to_have_value('{\n  "fee": 9.0\n}')
    press(page, "Back")
    press(page, "Run it again")
    expect(page.get_by_role("dialog")).to_contain_text("has already gone through")
    assert len(bank.calls) == calls + 1
    press(page, "Run it again")
    expect_status(page, "succeeded")
    assert len(bank.calls) == calls + 2
    page.locator(".node").click()
    expect(region(page, "Graph")).to_contain_text("Version2.1")


def test_doubt_is_confirmed_whatever_the_handovers_reason(site, visit):
    site.fakes["bank"].answers(Answer(hang_up=True), Answer(body={"status": "need_handover", "error": "which card?"}))
    task_id = submit_task.delay("pay", {}).id
    decisions.resume(open_ledger(), waiting(task_id)["handover_id"], {}, "ana")
    page = open_handover(visit, waiting(task_id))
    press(page, "Run it again")
    expect(page.get_by_role("dialog")).to_contain_text("If the first call went through")
    press(page, "Back")
    press(page, "Reject…")
    expect(page.get_by_role("dialog")).to_contain_text("does not undo")
    press(page, "Reject")
    expect_status(page, "terminated")


def test_a_possible_repeat_is_shown_beside_the_first_call(site, visit):
    bank = site.fakes["bank"].answers({"receipt": "R-1"})
    calls = len(bank.calls)
    submit_task.delay("settle", {})
    row = eventually(
        lambda: next((r for r in handovers.page(open_ledger(), 100)[0] if r["reason"] == "possible_repeat"), None)
    )
    page = visit(f"#/tasks/{row['task_id']}")
    page.locator("[data-key='Called from'] a").click()
    calls_made = region(page, "Nested calls")
    expect(calls_made.locator(".badge")).to_have_text(["needs a person", "succeeded"])
    calls_made.get_by_role("link").first.click()
    page.get_by_role("link", name="Decide").click()
    expect(region(page, "Earlier calls")).to_contain_text(bank.calls[-1]["params"]["memo"])
    expect(region(page, "Earlier calls")).to_contain_text("R-1")
    press(page, "Complete…")
    expect(page.get_by_label("Result, as JSON")).to_have_value('{\n  "receipt": "R-1"\n}')
    press(page, "Back")
    press(page, "Send it too")
    expect(page.get_by_role("dialog")).to_contain_text("a second time")
    assert len(bank.calls) == calls + 1
    press(page, "Send it too")
    expect_status(page, "succeeded")
    assert bank.calls[-1]["params"] == row["params"]


def test_a_cancelled_fan_out_counts_the_payments_that_a_person_settles(site, visit):
    site.fakes["bank"].answers(lambda call: Answer({"paid": True}, hang_up=call["params"]["n"] >= 2))
    step = {"id": "a", "capability": "pay", "for_each": "params.all", "inputs": {"n": "item"}}
    task_id = submit_task.delay(steps=[step], params={"all": list(range(5))}).id

    def in_doubt():
        return [row["handover_id"] for row in handovers.page(open_ledger(), 100)[0] if row["task_id"] == task_id]

    eventually(lambda: len(in_doubt()) == 3)
    page = visit(f"#/tasks/{task_id}")
    expect(page.locator(".node .counts")).to_have_text("2 succeeded, 3 unfinished")
    press(page, "Cancel task")
    press(page, "Cancel task")
    expect(page.get_by_role("status")).to_have_text("Cancelled.")
    *paid, unpaid = in_doubt()
    for handover_id in paid:
        decisions.complete(open_ledger(), handover_id, {"paid": True}, "ana")
    decisions.reject(open_ledger(), unpaid, None, "ana")
    expect(page.locator(".node")).to_contain_text("terminated4 succeeded, 1 unfinished")
    expect(page.get_by_text("Step a: 4 succeeded, 1 unfinished")).to_be_visible()


def test_a_task_says_that_it_waits_for_its_turn_and_that_it_was_throttled(site, visit, cli):
    go_on = threading.Event()
    throttled = Answer(status=429, headers={"Retry-After": "1"})
    site.fakes["chat"].answers(lambda call: go_on.wait(60), throttled, "hello")
    _, second = (submit_task.delay("chat", {}, session_id="s").id for _ in range(2))
    page = visit(f"#/tasks/{second}")
    expect(page.locator(".notice")).to_contain_text("waits for its turn")
    go_on.set()
    expect_status(page, "succeeded")
    expect(page.locator(".notice")).to_have_count(0)
    expect(page.locator(".span .badge")).to_have_text(["throttled", "success"])
    expect(region(page, "What happened")).to_contain_text("was throttled, which spends no retry")
    assert "waits for an earlier task of its session" in cli("trace", second).stdout


def test_a_step_that_a_limit_holds_back_says_so_and_a_retry_raises_its_budget(site, visit):
    go_on, usage = threading.Event(), {"cost_usd": 0.012, "input_tokens": 1200, "output_tokens": 30}
    site.fakes["chat"].answers(lambda call: go_on.wait(60) and Answer(body={"result": 1, "usage": usage}))
    steps = [{"id": name, "capability": "chat"} for name in "ab"]  # with no cost known, they start one at a time
    page = visit(f"#/tasks/{submit_task.delay(steps=steps, budget_usd=0.015, tenant='acme').id}")
    expect(page.locator(".notice")).to_contain_text("waits for chat: it is behind other steps, at a limit")
    go_on.set()
    expect_status(page, "failed")
    expect(page.locator(".facts").first).to_contain_text("Cost$0.012Tokens1,200 in, 30 out")
    press(page, "Retry")
    page.get_by_label("The task's budget").fill("1")
    press(page, "Retry")
    expect_status(page, "succeeded")


def test_a_failing_agent_is_shown_with_its_error_and_its_failed_task(site, visit):
    site.fakes["chat"].answers(Answer(status=400, body=b"<b>no such model</b>"))
    failed = [site.wait(submit_task.delay("chat", {}).id)["task_id"] for _ in range(3)]
    site.fakes["chat"].answers(Answer(status=503, headers={"Retry-After": "120"}))
    page = visit()
    trouble = region(page, "Needs attention").locator("li[data-key=chat]")
    expect(trouble).to_contain_text("<b>no such model</b>")
    expect(page.locator("tr[data-key=bank] .badge")).to_have_text("idle")  # its last call was dropped, and not retried
    trouble.get_by_role("link", name="See the task").click()
    expect(page.locator(".facts").first).to_contain_text(failed[-1])
    submit_task.delay("chat", {})
    page.goto("/#/fleet")
    expect(page.locator("tr[data-key=chat]")).to_contain_text("1 backing off")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
