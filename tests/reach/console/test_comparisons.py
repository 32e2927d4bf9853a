"""Comparisons and a shadow stage on the Changes page."""

import pytest
from playwright.sync_api import expect

from reach import submit_task
from reach.testing import Answer
from reach_tasks.comparing import stored
from reach_tasks.ledger.filters import Filter


@pytest.fixture(scope="module")
def site(bare):
    bare.agent("old", "x.y", {"text": "Sorry."})
    bare.agent("new", "x.y", Answer(status=500), {"text": "<b>Send us</b> your order number."}, standby=True)
    bare.agent("judge", "x.judge", lambda call: {"better": "b" if call["params"]["a"] == {"text": "Sorry."} else "a"})
    bare.start()
    bare.gateway()
    return bare


def test_the_page_shows_the_counts_and_the_pairs_as_text(site, visit, tmp_path):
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
    expect(page.locator(".pair .badge")).to_have_text(["failed", "better", "better"])
    expect(page.locator(".pair").last).to_contain_text("<b>Send us</b>")
    expect(page.locator(".comparison [data-key=success]")).to_contain_text("21% to 94%")
    page.screenshot(path=tmp_path / "changes.png", full_page=True)
