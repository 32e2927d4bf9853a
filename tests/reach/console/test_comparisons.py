"""Comparisons and a shadow stage on the Changes page."""

import pytest
from playwright.sync_api import expect

from reach import submit_task
from reach.testing import Answer
from reach_tasks.comparing import stored
from reach_tasks.ledger.filters import Filter
from tests.reach.console.pages import press


@pytest.fixture(scope="module")
def site(bare):
    bare.agent("old", "x.y", {"text": "Sorry."})
    bare.agent("new", "x.y", Answer(status=500), {"text": "<b>Send us</b> your order number."}, standby=True)
    bare.agent("judge", "x.judge", lambda call: {"better": "b" if call["params"]["a"] == {"text": "Sorry."} else "a"})
    bare.start()
    bare.gateway()
    return bare


def test_the_page_shows_the_counts_and_the_pairs_as_text(site, visit):
    def ask(count):
        for n in range(count):
            submit_task.delay("x.y", {"text": f"Where is order {n}?"}).get(timeout=60)

    ask(3)
    stored.compare(site.ledger, "x.y", "new", "x.judge", Filter(), 200, lambda *_: None)
    site.call("POST", "/v1/rollouts", {"capability": "x.y", "candidate": "new", "shadow": 100, "window": 20})
    ask(2)
    page = visit("#/changes")
    expect(page.locator(".rollout")).to_contain_text("only copies, of 100% of the work; 2 of this stage's 20")
    expect(page.locator(".stages [aria-current]")).to_have_text("Shadow")
    page.get_by_role("link", name="Show", exact=True).click()
    expect(page.locator(".pair .badge")).to_have_text(["candidate failed", "better", "better"])
    expect(page.locator(".pair").last).to_contain_text("<b>Send us</b>")
    expect(page.locator(".comparison [data-key=success]")).to_contain_text("21% to 94%")


def test_undoing_a_shadow_stage_that_changed_no_route_ends_it(site, visit):
    site.apply(routes=[{"capability": "x.judge", "targets": "judge"}])
    site.agent("judge-2", "x.judge", standby=True)
    site.apply()
    site.call("POST", "/v1/rollouts", {"capability": "x.judge", "candidate": "judge-2", "shadow": 100})
    page = visit("#/changes")
    press(page, f"Undo #{site.ledger.fleet.fresh().revision}…")
    expect(page.get_by_role("dialog")).to_contain_text("This ends the rollout of judge-2 for x.judge.")
    press(page, "Roll back")
    expect(page.locator(".rollout[data-key='x.judge'] .badge")).to_have_text("rolled back")
