"""Where tenants stand: on their page, in a real browser, and in the metrics."""

import httpx
import pytest
from playwright.sync_api import expect

from reach import submit_task
from reach.testing import Answer, eventually

TENANTS = {
    "default": {"budget": {"usd": 2, "per": "day"}},
    "acme": {"weight": 2, "max_running": 2, "budget": {"usd": 50}},
    "quiet": {},
}


@pytest.fixture(scope="module")
def site(browser, bare):
    bare.agent("shop", "buy", lambda call: Answer(body={"result": {}, "usage": {"cost_usd": call["params"]["usd"]}}))
    bare.agent("slow", {"name": "think", "max_cost_usd": 0.5}, Answer({}, after_s=50))
    bare.start(tenants=TENANTS)
    bare.gateway()
    for tenant, usd in [("acme", 42.5), ("x<b>y</b>", 2), ("小店", 0.0031)]:
        submit_task.delay("buy", {"usd": usd}, tenant=tenant).get(60)
    submit_task.delay_many([{"capability": "think", "tenant": "acme"}] * 12)
    eventually(lambda: bare.fakes["slow"].in_flight == 2)
    return bare


def test_the_page_has_spend_against_budget_backlog_and_running(site, visit):
    page = visit("#/tenants")
    rows = page.locator("tbody tr")
    expect(rows.locator("td:first-child")).to_have_text(["x<b>y</b>", "acme", "小店", "default", "quiet"])
    expect(rows.first).to_contain_text("100% of $2.00 a daynew tasks are refused")
    cells = ["acme", "$42.50this month", "85% of $50.00 a month$1.00 reserved", "10", "2of 2", "2"]
    expect(rows.nth(1).locator("td")).to_have_text(cells)
    page.get_by_label("Find a tenant").fill("店")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("$0.0031")


def test_only_operators_see_tenants(site):
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        site.call("GET", "/v1/tenants", token=site.token("acme", "producer"))


def test_metrics_name_only_the_tenants_of_the_fleet_file(site):
    headers = {"Authorization": f"Bearer {site.admin_token}"}
    lines = httpx.get(f"{site.gateway_url}/metrics", headers=headers, trust_env=False).text.splitlines()
    assert {
        'reach_tenant_budget_used_ratio{tenant="acme"} 0.85',
        'reach_tenant_cost_usd_total{tenant="acme"} 42.5',
        'reach_tenant_waiting_steps{tenant="acme"} 10.0',
        "reach_other_tenants_budget_used_ratio 1.0",
    } <= set(lines)
    assert not any("小店" in line for line in lines)
