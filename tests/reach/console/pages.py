"""Finding things on the console's pages."""

from playwright.sync_api import expect

from reach.testing import eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import handovers


def waiting(task_id):
    return eventually(
        lambda: next((row for row in handovers.page(open_ledger(), 100)[0] if row["task_id"] == task_id), None)
    )


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def expect_status(page, status):
    expect(page.locator(".heading .badge")).to_have_text(status)
