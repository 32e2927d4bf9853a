"""The fleet, its changes and who may see them, in a real browser."""

import httpx
import pytest
from playwright.sync_api import expect

from reach import submit_task
from reach.gateway.console import RouteRow, Trace
from reach.testing import Answer, eventually
from reach_tasks.fleet import rolling_out
from reach_tasks.ledger import open_ledger
from reach_tasks.reports import route_shares
from tests.reach.console.pages import press, region

FLOWER = "http://127.0.0.1:5555/"
ROUTES = [
    {"capability": "risk", "when": "params.region == 'cn'", "targets": "old"},
    {"capability": "risk", "targets": {"old": 3, "unstaffed": 1}},
]


@pytest.fixture(scope="module")
def site(browser, bare):
    bare.configure(flower_url=FLOWER)
    bare.agent("old", "risk", name="风控助手")
    bare.agent("new", "risk", Answer(body={"status": "failed_final", "error": "no model"}))
    bare.agent("unstaffed", ["risk", "report"])
    bare.apply(routes=ROUTES)
    bare.workers("old", "new")
    bare.served_by = bare.gateway()
    return bare


def test_the_fleet_names_the_agent_in_trouble_and_the_task_says_what_it_waits_for(site, visit):
    stuck = submit_task.delay("report", {}).id
    done = [submit_task.delay("risk", {"region": region}).get(60) for region in ("cn", "us", "us", "us")]
    page = visit()
    expect(region(page, "Needs attention")).to_contain_text("unstaffed has no live worker. 1 step queued")
    expect(page.locator("tr", has_text="风控助手").get_by_role("img", name="The last 4 attempts")).to_be_visible()
    expect(page.locator(".rate strong").first).to_have_text("4")
    expect(page.locator(".route h3")).to_contain_text(["1 step", "3 steps"])
    expect(page.locator(".share")).to_have_text(["old100%set to 100%", "old100%set to 75%", "unstaffed0%set to 25%"])
    expect(page.get_by_role("link", name="Flower")).to_have_attribute("href", FLOWER)
    press(page, "Run the doctor")
    expect(page.get_by_role("dialog")).to_contain_text("reach worker --agent unstaffed")
    press(page, "Close")
    for verb in ("Pause", "Resume"):
        press(page, f"{verb} new")
        press(page, verb)
    expect(page.locator("tr[data-key=new] .badge")).to_have_text("idle")

    region(page, "Needs attention").get_by_role("link", name="unstaffed").click()
    expect(page.locator("a.task small")).to_have_text([stuck])
    page.locator("a.task").click()
    expect(page.locator(".notice")).to_have_text("Step main waits for unstaffed: it has no live worker.")
    page.goto(f"/#/tasks/{done[-1]['task_id']}")
    expect(region(page, "What happened")).to_contain_text("Not new: not in the route")


def test_shares_start_again_when_the_routes_change_and_not_for_other_changes(site):
    site.apply(routes=ROUTES[1:])
    assert [row["steps"] for row in route_shares.routes(open_ledger())] == [0]
    submit_task.delay("risk", {}).get(60)
    site.apply(aliases={"danger": "risk"})
    assert [RouteRow(**row).steps for row in site.call("GET", "/v1/routes")] == [1]


def test_a_rollback_shows_its_diff_first_and_is_refused_if_that_has_changed(site, visit):
    before = open_ledger().fleet.fresh().revision
    site.apply(routing={"max_wait_ms": 7_654_321})
    page = visit("#/changes")
    expect(page.locator(".revision").first.locator(".diff")).to_contain_text("+  max_wait_ms: 7654321")
    page.get_by_text(f"#{before}", exact=True).click()
    press(page, f"Roll back to #{before}…")
    expect(page.get_by_role("dialog")).to_contain_text("-  max_wait_ms: 7654321")
    assert open_ledger().fleet.fresh().revision == before + 1

    site.apply(routing={"max_wait_ms": 1_234_567})
    press(page, "Roll back")
    expect(page.get_by_role("dialog")).to_contain_text("The fleet has changed since")
    press(page, "Back")
    press(page, f"Roll back to #{before}…")
    press(page, "Roll back")
    expect(page.locator(".revision").first).to_contain_text(f"roll back to {before}")
    assert open_ledger().fleet.fresh().fleet.routing.max_wait_ms == 3_600_000


def test_a_rollback_fails_waiting_steps_only_with_consent(site, visit):
    before = open_ledger().fleet.fresh().revision
    site.call("POST", "/agent/register", {"agent_id": "late", "endpoint": site.fake("late").url, "capabilities": ["x"]})
    page = visit("#/changes")
    page.get_by_text(f"#{before}", exact=True).click()
    press(page, f"Roll back to #{before}…")
    expect(page.get_by_role("dialog")).to_be_visible()
    stranded = [submit_task.delay("x", {}).id for _ in range(2)]
    press(page, "Roll back")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing was changed, since waiting steps would fail")
    expect(page.get_by_label("Fail 2 waiting steps")).not_to_be_checked()
    press(page, "Back")
    assert "late" in open_ledger().fleet.fresh().cards

    press(page, f"Roll back to #{before}…")
    page.get_by_label("Fail 2 waiting steps").check()
    press(page, "Roll back")
    assert [site.wait(task_id)["status"] for task_id in stranded] == ["FAILED"] * 2


def test_a_rollout_shows_its_progress_and_the_evidence_that_ended_it(site, visit):
    site.apply(routes=[{"capability": "risk", "targets": "old"}])
    site.call("POST", "/v1/rollouts", {"capability": "risk", "candidate": "new", "steps": [50, 100]})
    page = visit("#/changes")
    rollout = region(page, "Rollouts")
    expect(rollout).to_contain_text("It gets 50% of the work; 0 of this stage's 2,000 attempts")

    def is_judged():
        site.wait(submit_task.delay("risk", {}).id)
        return rolling_out.status(open_ledger(), "risk")["state"] != "running"

    eventually(is_judged, 120)
    expect(rollout).to_contain_text("It ended because it failed more often than the incumbents.")
    evidence = rolling_out.status(open_ledger(), "risk")["evidence"]
    errors = rollout.locator("tr[data-key=error] td")
    expect(errors).to_contain_text(["Errors", f"{evidence['candidate']['error']} (100%)", "0"])
    assert float(errors.last.inner_text()) == evidence["against"]["error"] > 1

    site.call("POST", "/v1/rollouts", {"capability": "risk", "candidate": "new"})
    press(page, "Abort…")
    press(page, "Abort")
    expect(rollout).to_contain_text("aborted it")


def test_each_role_sees_what_it_may(site, visit):
    producer = site.token("shop", "producer")
    page = visit(token=producer)
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Tasks"])
    own = site.call("POST", "/v1/tasks", {"capability": "report"}, producer)["task_id"]
    others = submit_task.delay("report", {}).id
    expect(page.locator("a.task small")).to_have_text([own])
    for address, said in (
        (f"tasks/{own}", "waits for unstaffed"),
        (f"tasks/{others}", "There is no such task"),
        ("inbox", "This page is for operators"),
        ("constructor/%E0", "no such page"),
    ):
        page.goto(f"/#/{address}")
        expect(page.get_by_role("main")).to_contain_text(said)
    site.call("DELETE", "/v1/tokens/shop")
    expect(page.get_by_text("You were signed out")).to_be_visible()
    page.get_by_label("Token").fill(producer)
    press(page, "Sign in")
    expect(page.locator("form .problem")).to_contain_text("unknown or revoked")

    page = visit("#/changes", site.token("ana", "operator"))
    expect(page.get_by_text("Revisions are for admins")).to_be_visible()
    page.reload()
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length") == 0


def test_a_search_reads_on_past_pages_that_are_empty(site, visit):
    site.agent("rare", "rarity")
    site.apply()
    rare = submit_task.delay("rarity", {}).id
    for _ in range(2020):
        submit_task.delay("report", {})
    assert site.call("GET", "/v1/tasks?agent=rare") == []
    page = visit("#/tasks?agent=rare")
    expect(page.locator("a.task small")).to_have_text([rare])
    page.get_by_label("Agent", exact=True).fill("unstaffed")
    page.keyboard.press("Enter")
    expect(page.locator("a.task")).to_have_count(50)
    last = page.locator("a.task small").last.inner_text()
    page.get_by_role("link", name="Older").click()
    expect(page.get_by_role("link", name="Newest")).to_be_visible()
    expect(page.locator("a.task")).to_have_count(50)
    expect(page.get_by_text(last)).to_have_count(0)


def test_a_large_task_is_abridged_and_keeps_its_failure(site):
    site.fakes["old"].answers(lambda call: Answer(status=400) if call["params"]["n"] == 219 else Answer(1))
    step = {"id": "a", "capability": "risk", "for_each": "params.all", "inputs": {"n": "item"}}
    task_id = submit_task.delay(steps=[step], params={"all": list(range(220))}).id
    site.wait(task_id, seconds=120)
    trace = site.call("GET", f"/v1/tasks/{task_id}/trace")
    assert Trace.model_validate(trace).model_fields_set == trace.keys()
    assert (len(trace["spans"]), trace["spans_left_out"]) == (200, 20)
    assert [span["step_id"] for span in trace["spans"] if span["outcome"] != "success"] == ["a[219]"]


def test_only_the_consoles_own_files_are_served_and_under_a_strict_policy(site):
    with httpx.Client(base_url=site.gateway_url, trust_env=False) as http:
        policy = http.get("/").headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        for path in ("/console/", "/console/%2e%2e/client.py", "/console/%2e%2e/v1/tasks", "/console/%00"):
            assert http.get(path).json()["error"]["code"] == "not_found"


def test_through_an_outage_the_page_stays_and_says_how_old_it_is(site, visit):
    page = visit()
    expect(region(page, "Agents")).to_contain_text("风控助手")
    site.kill(site.served_by)
    expect(page.locator(".outage")).to_contain_text("The gateway does not answer. This page is as it was at")
    expect(region(page, "Agents")).to_contain_text("风控助手")
    site.served_by = site.gateway()
    expect(page.locator(".outage")).to_be_hidden()
