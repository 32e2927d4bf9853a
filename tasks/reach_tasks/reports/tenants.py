"""Where each tenant stands: its spend against its budget, its backlog and its running attempts."""

from collections.abc import Iterator
from datetime import UTC, datetime

from reach_routing.common.payload import Object
from reach_routing.model.tenants import Tenant, limits_of
from reach_routing.model.usage import MICROS, Report, dollars, micros
from reach_tasks import pricing
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.filters import Filter, Moment
from reach_tasks.ledger.tenants import Spending
from reach_tasks.reports.findings import Finding

#: From this share of its budget on, `doctor` names a tenant.
_NEARLY_SPENT = 0.8
_UNPRICED_FOR_MS = 86_400_000
_RECENT_MS = 900_000
_MOST_NAMED = 5


def standings(ledger: Ledger) -> list[Object]:
    """Each tenant that is in the fleet file, has work or has spent this month. Nearest to its budget first."""
    named, (waiting, running) = ledger.fleet.fresh().fleet.tenants, ledger.tenants.steps()
    today = datetime.fromtimestamp(ledger.server.now_ms() / 1000, UTC)
    spenders = ledger.tenants.spenders((today.year - 1970) * 12 + today.month - 1)
    rows = [
        {"tenant": name, "waiting": waiting[name], "running": running[name], **_row(limits_of(name, named), spending)}
        for name, spending in ledger.tenants.spending(sorted({*named, *waiting, *running, *spenders})).items()
    ]
    return sorted(rows, key=lambda row: (-(row["budget_used"] or 0), -row["waiting"], -row["spent_usd"]))


def _row(limits: Tenant, spending: Spending) -> Object:
    budget = limits.budget
    spent = spending.day if budget and budget.per == "day" else spending.month
    return {
        "weight": limits.weight or 1,
        "max_running": limits.max_running,
        "per": budget.per if budget else "month",
        "spent_usd": spent / MICROS,
        "reserved_usd": spending.reserved / MICROS,
        "budget_usd": budget and budget.usd,
        "budget_used": budget and (spent / micros(budget.usd) if micros(budget.usd) else 1),
    }


def under_budgets(ledger: Ledger) -> list[Object]:
    if not any(each.budget for each in ledger.fleet.fresh().fleet.tenants.values()):
        return []
    return [row for row in standings(ledger) if row["budget_usd"] is not None]


def _has_run_out(ledger: Ledger, tenant: str) -> bool:
    """What is left may be less than a step reserves. The latest task to end shows that."""
    rows, _ = ledger.search.page(Filter(tenant=tenant, is_finished=True, since=Moment(_RECENT_MS)), 1)
    return any(row["error"] and row["error"]["code"] == "budget_exceeded" for row in rows)


def findings(ledger: Ledger) -> Iterator[Finding]:
    catalog, now = ledger.fleet.fresh(), ledger.server.now_ms()
    near = [row for row in under_budgets(ledger) if row["budget_used"] >= _NEARLY_SPENT]
    for row in near[:_MOST_NAMED]:
        spent, most = (dollars(micros(row[name])) for name in ("spent_usd", "budget_usd"))
        cause = f"it has spent {spent} of its budget of {most} for this {row['per']}"
        if row["budget_used"] >= 1:
            cause += ", so its tasks are refused"
        elif _has_run_out(ledger, row["tenant"]):
            cause += ", and its tasks fail as budget_exceeded"
        yield Finding("warning", f"tenant {row['tenant']}", cause, "reach usage --by tenant")
    if more := len(near[_MOST_NAMED:]):
        yield Finding("warning", "tenants", f"{more} more have spent most of their budgets", "reach usage --by tenant")
    for agent_id, (at, model) in ledger.tenants.unpriced().items():
        has_price = pricing.cost_micros(Report(input_tokens=1, model=model), catalog.fleet.prices) is not None
        if agent_id in catalog.cards and at > now - _UNPRICED_FOR_MS and not has_price:
            cause = f"the model {model} has no price; add it to `prices`" if model else "it names no model and no cost"
            yield Finding("problem", agent_id, f"its tokens count against no budget: {cause}", "reach usage --by model")
