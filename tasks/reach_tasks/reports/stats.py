"""`reach stats`: how the fleet has been doing."""

import math

from reach_routing.common.payload import Object
from reach_routing.model.steps import Status
from reach_tasks.ledger import Ledger
from reach_tasks.reports import overview

HOUR_MS, MOST_HOURS = 3_600_000, 7 * 24
_TIMEOUT_MARGIN = 1.5


def stats(ledger: Ledger, since_ms: int = 24 * HOUR_MS) -> Object:
    """Figures for the tasks that ended in the last `since_ms`, widened to whole clock hours."""
    now, since_ms = ledger.server.now_ms(), min(since_ms, MOST_HOURS * HOUR_MS)
    hours = range((now - since_ms) // HOUR_MS, now // HOUR_MS + 1)
    totals = ledger.reads.totals(hours)
    recovery_ms = totals.pop("recovery_ms", 0)

    def count(*marks: str) -> int:
        return sum(number for kind, number in totals.items() if set(marks) <= set(kind.split("|")))

    return {
        "since": hours[0] * HOUR_MS,
        "tasks": count(),
        "first_touch_success": _ratio(count(Status.SUCCEEDED, "smooth", "alone"), count()),
        "workflow_completion": _ratio(count("workflow", Status.SUCCEEDED), count("workflow")),
        "handover_rate": _ratio(count("person"), count()),
        "mean_recovery_ms": _ratio(recovery_ms, count(Status.SUCCEEDED, "troubled")),
        "agents": [_agent(row) for row in overview.agents(ledger)],
    }


def _ratio(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None


def _agent(row: Object) -> Object:
    suggested = (
        max(math.ceil(_TIMEOUT_MARGIN * row["p95_ms"]), 1)
        if row["p95_ms"] is not None and row["success_rate"] != 0
        else None
    )
    shown = {name: row[name] for name in ("agent_id", "success_rate", "mean_ms", "p95_ms")}
    return shown | {"suggested_timeout_ms": suggested}
