"""How many copies a candidate may have at once, so that real work never waits behind them."""

from reach_routing.model.catalog import Catalog
from reach_routing.selection.candidates import permitted

MOST_OPEN, _MOST_BESIDE_REAL_WORK = 64, 2


def most_at_once(catalog: Catalog, candidate: str) -> int:
    """Copies take at most half of the slots that they share with real work."""
    card, most = catalog.card(candidate), MOST_OPEN
    if _has_real_work(catalog, candidate):
        most = min(_MOST_BESIDE_REAL_WORK, (card.max_concurrency or MOST_OPEN) // 2)
    quota = catalog.fleet.quotas.get(card.quota or "")
    if quota and quota.max_concurrency and sharing_its_quota(catalog, candidate):
        most = min(most, quota.max_concurrency // 2)
    return most


def _has_real_work(catalog: Catalog, agent_id: str) -> bool:
    return any(
        agent_id in permitted(catalog, each.name, route)
        for each in catalog.card(agent_id).capabilities
        for route in (catalog.plain_route(each.name), *(route for _, route in catalog.routes.get(each.name, ())))
    )


def sharing_its_quota(catalog: Catalog, agent_id: str) -> list[str]:
    quota = catalog.card(agent_id).quota
    return [name for name, card in catalog.cards.items() if quota and card.quota == quota and name != agent_id]
