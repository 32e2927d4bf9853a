"""Whether the parts of a fleet fit together."""

import re
from collections.abc import Collection
from urllib.parse import urlsplit

from reach_routing.common.errors import Absent, Mistake, Path, ReachError, suggest
from reach_routing.common.limits import Limits
from reach_routing.fleet.schedule_checks import check_schedule
from reach_routing.model.cards import Capability, Card
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Route
from reach_routing.model.schemas import Schema
from reach_routing.workflows.compiler import check_expression, check_rules, compile_workflow


class Conflict(Mistake):
    """A second provider of an exclusive capability."""

    code = "capability_conflict"


def check_card(card: Card) -> None:
    if card.agent_id.lower().startswith("reach."):
        raise Mistake(("agent_id",), "ids that start with `reach.` are reserved")
    if card.stdio and (card.protocol != "mcp" or card.endpoint or card.headers):
        raise Mistake(("stdio",), "is for a card with `protocol: mcp`, and no endpoint or headers")
    if card.is_remote and not card.endpoint:
        raise Mistake(("endpoint",), "is required" + ", unless the card has `stdio: true`" * (card.protocol == "mcp"))
    if card.endpoint and not card.is_remote:
        raise Mistake(("endpoint",), "a Python agent runs in its worker, and has no endpoint")
    if not card.capabilities and not card.subscribes and not card.is_discovered:
        raise Mistake(("capabilities",), "an agent should offer at least one")
    if card.subscribes and card.protocol != "envelope":
        raise Mistake(("subscribes",), "only an agent with `protocol: envelope` receives events")
    if card.protocol == "openai":
        _check_model(card)
    _check_schemas(card, ())
    places = {capability.name: index for index, capability in enumerate(card.capabilities)}
    for index, capability in enumerate(card.capabilities):
        if capability.name.startswith("reach."):
            raise Mistake(("capabilities", index), "names that start with `reach.` are reserved")
        _check_schemas(capability, ("capabilities", index))
        if (last := places[capability.name]) != index:
            raise Mistake(("capabilities", last), f"duplicate capability {capability.name}")
        if capability.fallback and (capability.fallback == capability.name or capability.fallback not in places):
            hint = suggest(capability.fallback, places.keys() - {capability.name})
            raise Mistake(("capabilities", index, "fallback"), f"should be another capability of this agent{hint}")


def _check_model(card: Card) -> None:
    if not card.model.strip():
        raise Mistake(("model",), "is required")
    path = urlsplit(card.endpoint or "").path.rstrip("/")
    if not re.search(r"/v\d", path) or path.endswith("/completions"):  # some have more after it, as in /v1beta/openai
        raise Mistake(("endpoint",), "should end in /v1, as https://api.openai.com/v1 does")
    for name, field in (("model", "model"), ("messages", "instructions")):
        if name in card.model_options:
            raise Mistake(("model_options", name), f"Reach writes this; use the card's `{field}`")


def _check_schemas(holder: Card | Capability, path: Path) -> None:
    for field in ("input_schema", "output_schema"):
        try:
            if written := getattr(holder, field):
                Schema(written, closed=True)
        except Mistake as mistake:
            raise mistake.under(*path, field) from None


def check_exclusive(card: Card, catalog: Catalog) -> None:
    for index, capability in enumerate(card.capabilities):
        offers = catalog.offers.get(capability.name, {})  # none, if a duplicate card has replaced this one
        if len(offers) > 1 and any(offer.capability.exclusive for offer in offers.values()):
            other = next(agent_id for agent_id in offers if agent_id != card.agent_id)
            raise Conflict(("capabilities", index), f"{capability.name} is exclusive, and {other} offers it too")


def check_quota(card: Card, catalog: Catalog) -> None:
    quotas = catalog.fleet.quotas
    if card.quota is None:
        return
    if card.quota not in quotas:
        raise Absent(("quota",), f"the fleet has no quota {card.quota}{suggest(card.quota, quotas)}")
    rate = quotas[card.quota].token_rate
    for index, capability in enumerate(card.capabilities):
        if rate and (capability.max_tokens or 0) > rate.most:
            cause = f"{capability.name} could never start: the quota {card.quota} allows {quotas[card.quota].tokens}"
            raise Mistake(("capabilities", index, "max_tokens"), cause)


def check_references(catalog: Catalog, sections: Collection[str], limits: Limits) -> None:
    """Routes must always hold. Aliases and workflows are checked when written, and may outlive a provider."""
    fleet = catalog.fleet
    if (default := fleet.routing.default_agent) and default not in catalog.cards:
        raise Absent(("routing", "default_agent"), f"unknown agent {default}{suggest(default, catalog.cards)}")
    for card in catalog.cards.values() if "quotas" in sections else ():
        try:
            check_quota(card, catalog)
        except Mistake as mistake:
            raise Mistake(("quotas",), f"the agent {card.agent_id}: {mistake}") from None
    for alias in fleet.aliases if "aliases" in sections else ():
        _check_alias(alias, catalog)
    for index, route in enumerate(fleet.routes):
        try:
            _check_route(index, route, catalog)
        except Mistake as mistake:
            raise mistake.under("routes", index) from None
    for name, workflow in fleet.workflows.items() if "workflows" in sections else ():
        try:
            compile_workflow(workflow, catalog, limits, name)
            check_rules(workflow, catalog)
        except Mistake as mistake:
            raise mistake.under("workflows", name) from None
        except ReachError as error:
            raise Mistake(("workflows", name), error.message) from None
    for name, schedule in fleet.schedules.items():
        try:
            check_schedule(schedule, catalog, limits, is_written_now="schedules" in sections)
        except Mistake as mistake:
            raise mistake.under("schedules", name) from None


def _check_alias(alias: str, catalog: Catalog) -> None:
    if alias in catalog.offers:
        raise Mistake(("aliases", alias), f"{alias} is a capability already")
    if (target := catalog.canonical(alias)) in catalog.offers:
        return
    if target in catalog.fleet.aliases:
        raise Mistake(("aliases", alias), f"a cycle: {alias} never leads to a capability")
    raise Absent(("aliases", alias), f"no agent offers {target}{suggest(target, catalog.offers)}")


def _check_route(index: int, route: Route, catalog: Catalog) -> None:
    named: list[tuple[Path, str]] = [(("targets", agent_id), agent_id) for agent_id in route.targets]
    named += [(("fallback", place), agent_id) for place, agent_id in enumerate(route.fallback)]
    capability = catalog.canonical(route.capability)
    for path, agent_id in named:
        if agent_id not in catalog.cards:
            raise Absent(path, f"unknown agent {agent_id}{suggest(agent_id, catalog.cards)}")
        if capability not in catalog.offers:
            raise Absent(("capability",), f"no agent offers {capability}{suggest(capability, catalog.offers)}")
        if agent_id not in catalog.offers[capability]:
            raise Mistake(
                path, f"{agent_id} does not offer {capability}{suggest(agent_id, catalog.offers[capability])}"
            )
    if not any(route.targets.values()):
        raise Mistake(("targets",), "at least one weight should be above 0")
    if route.when is not None:
        check_expression(("when",), route.when, {"params", "metadata"})
    if any(place < index and earlier.when is None for place, earlier in catalog.routes[capability]):
        raise Mistake((), f"can never match: an earlier route for {capability} has no `when`; put that one last")
