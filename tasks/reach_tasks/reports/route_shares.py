"""Each route, with the share of the work that it means an agent to get, and the share that the agent really got."""

from functools import lru_cache

from reach_routing.common.payload import Object
from reach_routing.model.fleet import Route
from reach_tasks.fleet import revisions
from reach_tasks.ledger import Ledger

_MOST_REVISIONS = 20


def routes(ledger: Ledger) -> list[Object]:
    catalog = ledger.fleet.fresh()
    if not catalog.fleet.routes:
        return []
    since = _unchanged_since(ledger, catalog.revision)
    counts = ledger.reads.route_shares(since)
    return [_row(route, counts.get(place, {})) for place, route in enumerate(catalog.fleet.routes)]


@lru_cache(maxsize=1)
def _unchanged_since(ledger: Ledger, revision: int) -> int:
    """When the routes last changed. Events name a route by its index, so older events may mean another route."""

    def routes_at(number: int) -> list[Route] | None:
        stored = ledger.fleet.at_revision(number)
        return stored.fleet.routes if stored else None

    first, current = revision, routes_at(revision)
    while revision - first < _MOST_REVISIONS and routes_at(first - 1) == current:
        first -= 1
    return int(revisions.revision(ledger, first)["at"])


def _row(route: Route, counts: dict[str, int]) -> Object:
    weights, steps = sum(route.targets.values()), sum(counts.values())
    return {
        "capability": route.capability,
        "when": route.when,
        "adaptive": route.adaptive,
        "steps": steps,
        "agents": [
            {
                "agent_id": agent_id,
                "fallback": agent_id in route.fallback,
                "meant": route.targets.get(agent_id, 0) / (weights or 1),
                "real": counts.get(agent_id, 0) / steps if steps else None,
            }
            for agent_id in dict.fromkeys([*route.targets, *route.fallback, *counts])
        ],
    }
