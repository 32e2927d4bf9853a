"""The ways in which a fleet changes. Each gives the whole new fleet, or refuses."""

from collections.abc import Collection

from reach_routing.common.errors import Mistake, ReachError
from reach_routing.common.limits import Limits
from reach_routing.fleet.checks import Conflict, check_card, check_exclusive, check_quota, check_references
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet


def apply(current: Fleet, given: Fleet, limits: Limits, remove: Collection[str] = ()) -> Fleet:
    """Replace the sections that `given` has, add or update its agents, and drop those in `remove`."""
    catalog, seen = _merged(current, given, remove), set()
    for index, card in enumerate(given.agents):
        try:
            if card.agent_id in seen:
                raise Mistake(("agent_id",), f"duplicate agent {card.agent_id}")
            seen.add(card.agent_id)
            check_card(card.completed())
            check_exclusive(card.completed(), catalog)
            check_quota(card.completed(), catalog)
        except Mistake as mistake:
            raise mistake.under("agents", index) from None
    check_references(catalog, given.model_fields_set, limits)
    return catalog.fleet


def _merged(current: Fleet, given: Fleet, remove: Collection[str] = ()) -> Catalog:
    kept = [card for card in current.agents if card.agent_id not in remove]
    cards = {card.agent_id: card for card in (*kept, *given.agents)}
    sections = {name: getattr(given, name) for name in given.model_fields_set}
    return Catalog(current.model_copy(update=sections | {"agents": list(cards.values())}))


def with_classes(current: Fleet, classes: Collection[Card]) -> Fleet:
    """Adds Python agents' cards. Routes are left for the `apply` that follows to check, since it may replace them."""
    catalog = _merged(current, Fleet(agents=list(classes)))
    for card in classes:
        try:
            check_exclusive(card.completed(), catalog)
        except Conflict as conflict:
            raise ReachError(conflict.code, f"{card.agent_id}: {conflict.cause}") from None
    return catalog.fleet


def register(current: Fleet, card: Card, limits: Limits) -> Fleet:
    try:
        return apply(current, Fleet(agents=[card]), limits)
    except Mistake as mistake:
        if mistake.path[0] == "agents":
            raise type(mistake)(mistake.path[2:], mistake.cause) from None
        raise Mistake(("capabilities",), f"the fleet's {mistake}; change that first") from None


def unregister(current: Fleet, agent_id: str, limits: Limits) -> Fleet:
    Catalog(current).card(agent_id)
    try:
        return apply(current, Fleet(), limits, remove=[agent_id])
    except Mistake as mistake:
        place = (
            f"the route for {current.routes[int(mistake.path[1])].capability}"
            if mistake.path[0] == "routes"
            else "routing.default_agent"
        )
        raise ReachError("agent_in_use", f"{place} names {agent_id}; change that first, with `reach apply`") from None
