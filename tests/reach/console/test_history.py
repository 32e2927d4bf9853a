"""The Tasks page's filters, and acting on all that they match."""

import pytest
from playwright.sync_api import expect

from reach import get_task, submit_task
from reach.local.fakes import Answer
from tests.reach.console.pages import press


@pytest.fixture(scope="module")
def site(bare):
    bare.configure(archive_url=f"sqlite:///{bare.folder}/archive.db")
    costly = Answer(body={"result": 1, "usage": {"cost_usd": 0.25}})
    bare.agent("a", ["echo", {"name": "pay", "at_most_once": True}], costly, version="7")
    bare.agent("broken", "other", Answer(body={"status": "failed_final", "error": "<b>no such city</b>"}))
    bare.start(), bare.gateway(), bare.control()
    return bare


def test_tasks_are_filtered_counted_and_acted_on(site, visit):
    chosen = {"tenant": "acme", "metadata": {"order": "A=1&2"}}
    good, paid, bad = (site.wait(submit_task.delay(name, **chosen).id)["task_id"] for name in ("echo", "pay", "other"))
    late, other = (submit_task.apply_async(["echo"], each, countdown=600).id for each in (chosen, {"tenant": "acme"}))
    page = visit("#/tasks")
    page.get_by_text("More filters").click()
    for name, value in {"Tenant": "acme", "Since": "1h", "Metadata": "order=A=1&2"}.items():
        page.get_by_label(name).fill(value)
        page.keyboard.press("Enter")
    expect(page.locator("a.task small")).to_have_text([late, bad, paid, good])
    page.reload()
    expect(page.locator(f'tr[data-key="{bad}"] .cause')).to_contain_text("<b>no such city</b>")
    expect(page.locator(f'tr[data-key="{good}"]')).to_contain_text("acmea$0.25")
    press(page, "Cancel all…")
    press(page, "Cancel 1 task")
    press(page, "Close")
    assert [get_task(each)["status"] == "TERMINATED" for each in (late, other)] == [True, False]
    page.get_by_label("Version").fill("7")
    page.keyboard.press("Enter")
    expect(page.locator("a.task small")).to_have_text([paid, good])
    press(page, "Rerun all…")
    press(page, "Rerun 2 tasks")
    expect(page.get_by_role("dialog")).to_contain_text("Reran 1 of 2 tasks.")
    expect(page.locator(".left-out a")).to_have_text([paid])
    press(page, "Close")
    expect(page.locator("a.task")).to_have_count(3)
    page.set_viewport_size({"width": 390, "height": 900})
