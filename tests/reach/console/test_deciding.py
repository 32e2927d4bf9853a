"""Tasks and the inbox in a real browser, on the refund example."""

import pytest
from playwright.sync_api import expect

from reach import submit_task
from reach.fleet_files import reading as read_file
from reach.testing import Answer
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import decisions
from tests.reach.console.pages import expect_status, press, region, waiting

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script><b>粗</b>'


@pytest.fixture(scope="module")
def site(browser, bare, pytestconfig):
    example = pytestconfig.rootpath / "examples" / "refund"
    bare.python_agent("agents:Shop", cwd=example)
    bare.agent("echo", "echo", name=MARKUP, version=MARKUP)
    with read_file(example / "reach.yaml") as sections:
        bare.start(**sections, retry_policy={"max_retries": 0})
    bare.gateway()
    return bare


def approval(params):
    task_id = submit_task.delay(steps=[{"id": "a", "capability": "echo", "approval": True}], params=params).id
    return task_id, f"#/inbox/{waiting(task_id)['handover_id']}"


def test_a_refund_goes_from_submit_through_an_edited_approval_to_its_result(site, visit):
    page = visit("#/tasks", site.token("ana", "operator"))
    press(page, "New task")
    page.get_by_label("Ask for").select_option("workflow")
    page.get_by_label("Name or text").fill("refund")
    page.get_by_label("Params, as JSON").fill('{"order": "A-12", "cents": 4999}')
    press(page, "Submit")
    expect_status(page, "needs a person")
    expect(page.locator(".node small")).to_have_text(["succeeded", "needs a person", "pending"])

    page.get_by_role("link", name="Decide").click()
    expect(region(page, "Last hops")).to_contain_text('"score": 0.04999')
    cents = page.get_by_label("cents", exact=True)
    for typed, refusal in (("45,00", "Cannot read cents as JSON"), ('"all"', "cents")):
        cents.fill(typed)
        press(page, "Approve with 1 edit")
        expect(page.locator(".problem")).to_contain_text(refusal)
        expect(cents).to_have_value(typed)
    cents.fill("4500")
    press(page, "Approve with 1 edit")

    expect_status(page, "succeeded")
    expect(region(page, "Input and result")).to_contain_text("We have refunded 45.00 for order A-12.")
    expect(region(page, "What happened")).to_contain_text("Resumed by ana, who edited cents")
    expect(page.locator(".span .badge")).to_have_text(["success", "resumed", "success", "success"])
    page.locator(".node", has_text="payment.refund").click()
    expect(region(page, "Graph")).to_contain_text('"refunded": 4500')


def test_a_payment_of_unknown_outcome_is_not_repeated_by_one_click(site, visit):
    task_id = submit_task.delay("payment.refund", {"order": "A-13", "cents": 1200}).id
    page = visit(f"#/inbox/{waiting(task_id)['handover_id']}")
    expect(region(page, "Last hops")).to_contain_text("the bank hung up")
    press(page, "Run it again")
    expect(page.get_by_role("dialog")).to_contain_text("a second time")
    press(page, "Back")
    press(page, "Complete…")
    page.get_by_label("Result, as JSON").fill('{"refunded": 1200.0}')
    press(page, "Complete")
    expect(region(page, "Input and result")).to_contain_text('"refunded": 1200.0')
    assert site.wait(task_id)["steps"]["main"]["attempts"] == 1


def test_an_approval_is_for_exactly_what_was_shown(site, visit):
    echo = site.fakes["echo"].answers(lambda call: call["params"])
    params = {"big": 2**63 + 1, "one": 1.0, "digits": "12", "lines": "a\r\nb", "turned": "\u202e001", "__proto__": []}
    task_id, address = approval(params | {"deep": {"id": 2**64 + 1, "rate": 2.0, "n": 1}})
    page = visit(address)
    shown = {"big": "9223372036854775809", "one": "1.0", "digits": "12", "lines": r'"a\r\nb"', "turned": r'"\u202e001"'}
    for name, text in shown.items():
        expect(page.get_by_label(name, exact=True)).to_have_value(text)
    deep = page.get_by_label("deep", exact=True)
    deep.fill(deep.input_value().replace('"n": 1', '"n": 3.0'))
    press(page, "Add a param")
    page.keyboard.type("note")
    page.get_by_label("the new param", exact=True).fill("007")
    press(page, "Approve with 2 edits")

    expect_status(page, "succeeded")
    sent = params | {"deep": {"id": 2**64 + 1, "rate": 2.0, "n": 3.0}, "note": "007"}
    assert repr(echo.calls[-1]["params"]) == repr(site.wait(task_id)["result"]) == repr(sent)
    expect(page.locator("pre").last).to_contain_text('"id": 18446744073709551617')


def test_a_refresh_keeps_what_is_being_typed_and_a_rivals_decision_is_shown(site, visit):
    task_id, address = approval({"text": "draft"})
    page = visit(address)
    box = page.get_by_label("text", exact=True)
    box.fill("草稿 two")
    page.keyboard.press("Home")
    approval({"later": 1.0})
    expect(region(page, "Open handovers")).to_contain_text('"later": 1.0')
    page.keyboard.type("my ")
    expect(box).to_have_value("my 草稿 two")

    page.get_by_role("link", name=task_id).click()
    page.get_by_role("link", name="Decide").click()
    expect(box).to_have_value("my 草稿 two")
    decisions.reject(open_ledger(), waiting(task_id)["handover_id"], None, "a rival")
    expect(page.get_by_text("This handover is no longer open")).to_be_visible()
    expect(page.get_by_text("It was rejected by a rival.")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    expect(box).to_have_value("my 草稿 two")


def test_markup_in_every_field_is_shown_as_text(site, visit):
    def shows_markup(*places):
        for place in places:
            expect(place).to_contain_text("<script>alert(2)</script><b>粗</b>")
        assert page.locator("main :is(img, script, b)").count() == 0

    site.fakes["echo"].answers(
        Answer(body={"result": {MARKUP: MARKUP}, "warnings": [MARKUP]}),
        Answer(body={"status": "need_handover", "error": MARKUP}),
    )
    site.apply(routes=[{"capability": "echo", "when": f"size('{MARKUP}') > 0", "targets": "echo"}])
    steps = [{"id": "一", "capability": "echo"}, {"id": "二", "capability": "echo", "depends_on": "一"}]
    task_id = submit_task.delay(steps=steps, params={MARKUP: MARKUP}, metadata={MARKUP: MARKUP}, session_id=MARKUP).id
    page = visit(f"#/inbox/{waiting(task_id)['handover_id']}")
    expect(page.locator(".param textarea")).to_have_value(MARKUP)
    shows_markup(page.locator(".param .name"), page.locator("p.text"), *page.locator(".hops li").all())
    shows_markup(region(page, "Open handovers"))

    press(page, "Reject…")
    page.get_by_label("Reason").fill(MARKUP)
    press(page, "Reject")
    expect_status(page, "terminated")
    page.locator(".node").first.click()
    cards = [region(page, name) for name in ("Graph", "Waterfall", "What happened", "Input and result")]
    shows_markup(*cards, page.locator(".facts").first, *page.locator(".notice").all())

    for address, names in (("fleet", ["Agents", "Routes"]), ("changes", ["Revisions"])):
        page.goto(f"/#/{address}")
        shows_markup(*(region(page, name) for name in names))
    page.goto("/#/tasks")
    page.get_by_label("Task id").fill(MARKUP)
    press(page, "Open")
    shows_markup(page.locator(".empty"))


def test_free_text_shows_its_planning_step_and_then_its_plan(site, visit):
    site.fakes["echo"].answers("echoed")
    plan = {"message": {"content": '{"intents": ["echo"], "params": {}}'}, "finish_reason": "stop"}
    site.configure(llm_base_url=site.fake("model", Answer(body={"choices": [plan]})).url, llm_model="m")
    page = visit(f"#/tasks/{submit_task.delay(request=MARKUP).id}")
    expect(page.locator("p.text")).to_have_text(MARKUP)
    expect(page.locator(".node strong")).to_have_text(["reach.plan"])
    site.control()
    expect_status(page, "succeeded")
    expect(page.locator(".node strong")).to_have_text(["main"])
    expect(region(page, "What happened")).to_contain_text("Planned by the model")


def test_a_failure_shows_its_cause_and_can_be_retried_and_a_wait_cancelled(site, visit):
    site.fakes["echo"].answers(Answer(status=503), Answer("mended"))
    failed = site.wait(submit_task.delay("echo", {}).id)["task_id"]
    page = visit("#/tasks")
    page.get_by_label("Status").select_option("FAILED")
    expect(page.locator("a.task small")).to_have_text([failed])
    page.locator("a.task").click()
    expect(page.locator(".span .cause")).to_contain_text("503")
    press(page, "Retry")
    press(page, "Retry")
    expect_status(page, "succeeded")

    page.goto(f"/#/tasks/{approval({})[0]}")
    press(page, "Cancel task")
    press(page, "Cancel task")
    expect_status(page, "terminated")


def test_an_approval_needs_only_a_keyboard_and_a_narrow_screen(site, visit):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("(element) => element === document.activeElement"):
                assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
                return
        pytest.fail(f"Tab does not reach {target}")

    site.fakes["echo"].answers(lambda call: call["params"])
    task_id, _ = approval({"city": "北京"})
    page = visit(viewport={"width": 360, "height": 700}, color_scheme="dark")
    tab_to(page.get_by_role("button", name="Pause echo"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Back")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Pause echo")).to_be_focused()

    page.keyboard.press("3")
    row = region(page, "Open handovers").get_by_role("link").filter(has_text="北京")
    tab_to(row)
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("city", exact=True))
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.type("上海 1/2")
    tab_to(page.get_by_role("button", name="Approve with 1 edit"))
    page.keyboard.press("Enter")
    expect_status(page, "succeeded")
    assert site.wait(task_id)["result"] == {"city": "上海 1/2"}

    page.keyboard.press("/")
    expect(page.get_by_label("Task id")).to_be_focused()
    tab_to(page.locator("a.task", has_text=task_id))
    site.call("POST", "/v1/agents/echo/pause")
    more_than_a_page = [submit_task.delay("echo", {}).id for _ in range(51)]
    expect(page.locator("a.task", has_text=more_than_a_page[-1])).to_be_visible()
    expect(page.locator("a.task", has_text=task_id)).to_be_focused()
