"""Each route, with the share of the work that it means an agent to get, and the share that the agent really got."""

from functools import lru_cache

from reach_routing.common.payload import Object
from reach_routing.model.fleet import Route
from reach_routing.model.steps import FINAL
from reach_tasks.fleet import revisions
from reach_tasks.ledger import keys, registry, store
from reach_tasks.ledger.registry import Stored
from reach_tasks.ledger.scripts import Script

_shares = Script("shares")
#: More gives steadier shares, and holds Redis for longer.
_MOST_TASKS, _MOST_EVENTS = 500, 5000
_MOST_REVISIONS = 20


def routes() -> list[Object]:
    catalog = registry.fresh()
    if not catalog.fleet.routes:
        return []
    since = _unchanged_since(catalog.revision)
    counts = _shares(indexes=["OPEN", *FINAL], since=since, most_tasks=_MOST_TASKS, most_events=_MOST_EVENTS)["routes"]
    return [_row(route, counts.get(str(place), {})) for place, route in enumerate(catalog.fleet.routes)]


@lru_cache(maxsize=1)
def _unchanged_since(revision: int) -> int:
    """When the routes became what they are. Events name a route by its place, which an earlier fleet gave another."""

    def routes_at(number: int) -> list[Route] | None:
        [document] = store.exchange(("HGET", keys.DOCUMENTS, number))
        return Stored.read(document).fleet.routes if document else None

    first, current = revision, routes_at(revision)
    while revision - first < _MOST_REVISIONS and routes_at(first - 1) == current:
        first -= 1
    return int(revisions.revision(first)["at"])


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
