"""Tokens and cost over a span of time, by tenant, agent, capability or model."""

from collections import defaultdict
from typing import Literal

from reach_routing.common.durations import UNIT_MS
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.model.usage import Usage
from reach_tasks.ledger import Ledger

By = Literal["tenant", "agent", "capability", "model"]
DEFAULT_SPAN_MS = 30 * UNIT_MS["d"]


def usage(ledger: Ledger, by: By, since_ms: int, caller: Caller) -> list[Object]:
    """Highest cost first. A caller that does not see every task gets the usage of its own tenants."""
    totals: defaultdict[str | None, Usage] = defaultdict(Usage)
    for source, used in ledger.usage.since(since_ms):
        if caller.sees_tenant(source.tenant):
            totals[getattr(source, by)] += used
    rows = [{by: name} | total.shown() for name, total in totals.items()]
    return sorted(rows, key=lambda row: (-row["cost_usd"], -row["input_tokens"] - row["output_tokens"], row[by] or ""))
