"""Slips that must cost nothing: a lost reply, a stray Enter, a dialog left open, a tab left signed in."""

import re

import pytest
from playwright.sync_api import expect

from reach import submit_task
from reach.testing import Answer, eventually
from reach_tasks.fleet import pausing, rolling_out
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.reports import overview
from tests.reach.console.pages import expect_status, press, region, waiting


@pytest.fixture(scope="module")
def site(browser, bare):
    bare.agent("bank", [{"name": "pay", "at_most_once": True}])
    bare.agent("old", "risk")
    bare.agent("new", "risk")
    bare.start(routes=[{"capability": "risk", "targets": "old"}], retry_policy={"max_retries": 0})
    bare.gateway()
    return bare


@pytest.fixture
def payments(site):
    """Gives the params of each call that the bank has had in this test."""
    bank = site.fakes["bank"].answers({"paid": True})
    before = len(bank.calls)
    return lambda: [call["params"] for call in bank.calls[before:]]


def approval(params):
    task_id = submit_task.delay(steps=[{"id": "a", "capability": "pay", "approval": True}], params=params).id
    return f"#/inbox/{waiting(task_id)['handover_id']}"


def compose(page, params):
    press(page, "New task")
    page.get_by_label("Name or text").fill("pay")
    page.get_by_label("Params, as JSON").fill(params)


def test_a_new_task_dialog_makes_one_task_however_many_replies_are_lost(visit, payments):
    page = visit("#/tasks")
    compose(page, '{"cents": 1}')
    page.route("**/v1/tasks", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Submit")
    expect(page.locator(".problem")).to_contain_text("Submit again")
    page.get_by_label("Params, as JSON").fill('{"cents": 2}')
    press(page, "Submit")
    expect(page.locator(".problem")).to_contain_text("An earlier Submit here did make a task")
    page.get_by_label("Params, as JSON").fill('{"cents": 1}')
    press(page, "Submit")
    expect_status(page, "succeeded")
    assert payments() == [{"cents": 1}]

    page.goto("/#/tasks")
    compose(page, '{"cents": 1}')
    page.get_by_label("Name or text").fill("pey")
    press(page, "Submit")
    expect(page.locator(".problem")).to_have_text(re.compile("^No agent offers .*pey"))
    page.get_by_label("Name or text").fill("pay")
    press(page, "Submit")
    expect_status(page, "succeeded")
    assert payments() == [{"cents": 1}] * 2


def test_enter_in_a_field_sends_nothing(visit, payments):
    def enter_in_each_field(form):
        for field in form.locator("input, select").all():
            field.press("Enter")
            field.blur()

    page, sent = visit(approval({"cents": 5})), []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url.rpartition("/")[2]))
    for name in ("memo", "payee"):  # browsers treat a form with one text field differently
        press(page, "Add a param")
        page.keyboard.type(f"{name}\n")
        enter_in_each_field(region(page, "Params"))
    press(page, "Reject…")
    enter_in_each_field(page.get_by_role("dialog"))
    press(page, "Back")
    press(page, "Approve with 2 edits")
    expect_status(page, "succeeded")

    page.goto("/#/tasks")
    compose(page, "{}")
    enter_in_each_field(page.get_by_role("dialog"))
    press(page, "Back")
    assert sent == ["resume"]
    assert payments() == [{"cents": 5, "memo": "", "payee": ""}]


def test_an_abort_dialog_left_open_spares_a_newer_rollout(site, visit):
    proposal = {"capability": "risk", "candidate": "new"}
    site.call("POST", "/v1/rollouts", proposal)
    page = visit("#/changes")
    press(page, "Abort…")
    site.call("POST", "/v1/rollouts/risk/abort")
    newer = site.call("POST", "/v1/rollouts", proposal | {"steps": [30, 100]})
    press(page, "Abort")
    expect(page.get_by_role("dialog")).to_contain_text("That rollout is over")
    assert rolling_out.status(open_ledger(), "risk") == newer

    press(page, "Back")
    expect(region(page, "Rollouts")).to_contain_text("It gets 30%")
    press(page, "Abort…")
    press(page, "Abort")
    expect(region(page, "Rollouts")).to_contain_text("aborted it")


def test_a_resume_or_probe_dialog_left_open_lifts_no_later_pause(site, visit):
    def is_refused(verb):
        press(page, verb)
        expect(page.get_by_role("dialog")).to_contain_text("Someone has paused old since you looked")
        assert overview.agents(open_ledger())[-1]["status"] == "paused"
        press(page, "Back")

    open_ledger().server.client().hset(keys.AGENT + "old", "paused", 1)  # as format 1 stored a pause
    page = visit()
    for changes in ([False, True], [True]):
        press(page, "Resume old")
        expect(page.get_by_role("dialog")).to_be_visible()
        for paused in changes:
            pausing.set_paused(open_ledger(), "old", paused)
        is_refused("Resume")
    press(page, "Resume old")
    press(page, "Resume")
    expect(page.locator("tr[data-key=old] .badge")).to_have_text("idle")

    def has_opened_the_breaker():
        site.wait(submit_task.delay("risk", {}).id)
        return overview.agents(open_ledger())[-1]["breaker"] == "open"

    site.fakes["old"].answers(Answer(status=503))
    eventually(has_opened_the_breaker)
    press(page, "Probe old")
    expect(page.get_by_role("dialog")).to_contain_text("No call is made until there is a step for it")
    pausing.set_paused(open_ledger(), "old", True)
    is_refused("Probe")


@pytest.mark.parametrize("ending", ["signing out", "revoking"])
def test_the_end_of_a_sign_in_clears_every_tab_and_all_unsent_edits(site, visit, ending):
    name, address = ending.split()[0], approval({"memo": "as asked"})
    token = site.token(name, "operator")
    mistyped = visit(token="mistyped")
    expect(mistyped.locator("form .problem")).to_have_text("This token is unknown or revoked.")
    first = visit(address, token, beside=mistyped)
    first.get_by_label("Token").fill(token)
    press(first, "Sign in")
    expect(first.get_by_role("button", name="Sign out")).to_be_visible()
    hidden, away = (visit(place, token, beside=first) for place in (address, "#/tasks"))
    for page in (first, hidden):
        page.get_by_label("memo", exact=True).fill("unsent")
    press(hidden, "Reject…")
    hidden.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    expect(away.get_by_role("button", name="New task")).to_be_visible()
    away.goto("/healthz")
    assert token not in first.evaluate("JSON.stringify(localStorage) + document.cookie")
    mistyped.get_by_label("Token").fill("mistyped again")
    press(mistyped, "Sign in")
    expect(mistyped.locator("form .problem")).to_contain_text("unknown or revoked")
    expect(first.get_by_label("memo", exact=True)).to_have_value("unsent")

    if ending == "revoking":
        site.call("DELETE", f"/v1/tokens/{name}")
    else:
        press(first, "Sign out")
    for page in (first, hidden):
        expect(page.get_by_label("Token")).to_be_visible()
        expect(page.locator("dialog, textarea")).to_have_count(0)
        assert page.evaluate("sessionStorage.length + localStorage.length") == 0

    for page in (first, hidden):
        page.get_by_label("Token").fill(site.admin_token)
        press(page, "Sign in")
        expect(page.get_by_label("memo", exact=True)).to_have_value("as asked")
    away.go_back()
    expect(away.locator(".caller .name")).to_have_text("admin")
    first.reload()
    expect(first.get_by_role("button", name="Sign out")).to_be_visible()
