"""A fleet, indexed so that routing costs the same however large it is."""

from collections import defaultdict
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.payload import Object
from reach_routing.model.cards import CONTROL, DELIVERY, PLANNING, Capability, Card
from reach_routing.model.fleet import Fleet, Route
from reach_routing.model.policies import BreakerPolicy, RetryPolicy, layered
from reach_routing.model.schemas import Schema

#: The pseudo-capability of a step that delivers an envelope message.
MESSAGE = "reach.message"


@dataclass(eq=False)
class Offer:
    """One capability of one agent."""

    card: Card
    capability: Capability
    fleet_policy: RetryPolicy

    @cached_property
    def agent_id(self) -> str:
        return self.card.agent_id

    @cached_property
    def key(self) -> tuple[str, str]:
        return self.agent_id, self.capability.name

    @cached_property
    def input_schema(self) -> Schema | None:
        written = self.capability.input_schema or self.card.input_schema
        return Schema(written, closed=True) if written else None

    @cached_property
    def output_schema(self) -> Schema | None:
        written = self.capability.output_schema or self.card.output_schema
        return Schema(written, closed=False) if written else None

    @cached_property
    def retry_policy(self) -> RetryPolicy:
        return layered(self.fleet_policy, self.card.retry_policy, self.capability.retry_policy)

    @property
    def timeout_ms(self) -> int:
        return self.capability.timeout_ms or self.card.timeout_ms

    def cut(self, params: Object) -> Object:
        return self.input_schema.cut(params) if self.input_schema else params


@dataclass(frozen=True)
class Resolved:
    """What a name stands for. `agent_id` is set when it falls to the default agent."""

    capability: str
    agent_id: str | None = None
    warning: str | None = None


TO_BE_PLANNED = Resolved(PLANNING, CONTROL.agent_id)


@dataclass(frozen=True)
class ShadowStage:
    rollout_id: str
    candidate: str
    percent: float


class Catalog:
    def __init__(self, fleet: Fleet, revision: int = 0) -> None:
        self.fleet, self.revision = fleet, revision
        #: By capability: the id and the stage of its running rollout.
        self.trials: dict[str, tuple[str, int]] = {}
        #: By capability: the rollouts that are still sending only copies. They are not in `trials`.
        self.shadows: dict[str, ShadowStage] = {}
        self.cards = {card.agent_id: card.completed() for card in fleet.agents}
        self.standby = {card.agent_id for card in fleet.agents if card.standby}
        self.offers: dict[str, dict[str, Offer]] = {}
        self.at_most_once: set[str] = set()
        for card in self.cards.values():
            for capability in card.capabilities:
                self.offers.setdefault(capability.name, {})[card.agent_id] = Offer(card, capability, fleet.retry_policy)
                if capability.at_most_once:
                    self.at_most_once.add(capability.name)
        self.routes: dict[str, list[tuple[int, Route]]] = defaultdict(list)
        for index, route in enumerate(fleet.routes):
            self.routes[self.canonical(route.capability)].append((index, route))
        self.adaptive = {self.canonical(route.capability) for route in fleet.routes if route.adaptive}

    def card(self, agent_id: str) -> Card:
        if agent_id == CONTROL.agent_id:
            return CONTROL
        if agent_id not in self.cards:
            hint = suggest(agent_id, self.cards) or "; add one with `reach apply --file reach.yaml`"
            raise ReachError("agent_not_found", f"there is no agent {agent_id!r}{hint}")
        return self.cards[agent_id]

    def offer(self, agent_id: str, capability: str) -> Offer:
        """The agent's offer. A default agent or a subscriber, which has none, gets one on its card's terms."""
        if offer := self.offers.get(capability, {}).get(agent_id):
            return offer
        card = self.card(agent_id)
        if card is CONTROL:
            system_task = next(each for each in card.capabilities if each.name == capability)
            return Offer(card, system_task, self.fleet.retry_policy)
        if capability == MESSAGE:
            card = card.model_copy(update={"input_schema": None, "output_schema": None})
            return Offer(card, Capability(name=MESSAGE, retry_policy=DELIVERY), self.fleet.retry_policy)
        return Offer(card, Capability.model_construct(name=capability), self.fleet.retry_policy)

    def plain_route(self, capability: str) -> Route | None:
        """The capability's route that has no `when`."""
        return next((route for _, route in self.routes.get(capability, ()) if route.when is None), None)

    def is_served(self, capability: str) -> bool:
        """False if its agents are all on standby, and it has no route."""
        return capability in self.routes or not self.offers[capability].keys() <= self.standby

    def breaker_policy(self, card: Card) -> BreakerPolicy:
        return layered(self.fleet.circuit_breaker, card.circuit_breaker)

    def canonical(self, name: str) -> str:
        """`name` in lower case, with aliases resolved."""
        name = name.lower()
        for _ in self.fleet.aliases:
            if name in self.offers or name not in self.fleet.aliases:
                break
            name = self.fleet.aliases[name]
        return name

    def exactly(self, name: str) -> str:
        if (capability := self.canonical(name)) in self.offers:
            return capability
        hint = suggest(name, [*self.offers, *self.fleet.aliases]) or "; add one with `reach apply --file reach.yaml`"
        raise ReachError("capability_not_found", f"no agent offers {name[:200]!r}{hint}")

    def resolve(self, name: str) -> Resolved:
        """Like `exactly`, but tries fuzzy, semantic and default routing too. Those never reach an at-most-once call."""
        if (capability := self.canonical(name)) in self.offers:
            return Resolved(capability)
        if self.fleet.routing.fuzzy and (kin := self._domains.get(capability.partition(".")[0])):
            nearest = max(kin, key=lambda each: SequenceMatcher(None, capability, each).ratio())
            return Resolved(nearest, warning=f"no agent offers {capability}; {nearest} served it instead")
        if self.fleet.routing.semantic:
            return TO_BE_PLANNED
        if default := self.default_agent:
            return Resolved(capability, default, f"no agent offers {capability}; the default agent {default} served it")
        return Resolved(self.exactly(name))

    @cached_property
    def leads_to_at_most_once(self) -> set[str]:
        """The at-most-once capabilities, and those whose `fallback` tools lead to one."""
        found = set(self.at_most_once)
        fallbacks = [(each.name, each.fallback) for card in self.cards.values() for each in card.capabilities]
        while leading := {name for name, fallback in fallbacks if fallback in found} - found:
            found |= leading
        return found

    @cached_property
    def default_agent(self) -> str | None:
        card = self.cards.get(self.fleet.routing.default_agent or "")
        if not card or card.standby or any(each.name in self.at_most_once for each in card.capabilities):
            return None
        return card.agent_id

    def peers(self, agent_id: str) -> set[str]:
        """The agents that could take over some of this one's work."""
        card = self.cards.get(agent_id)
        return {peer for each in (card.capabilities if card else ()) for peer in self.offers[each.name]}

    @cached_property
    def _domains(self) -> dict[str, list[str]]:
        domains = defaultdict(list)
        for name in sorted(self.offers.keys() - self.leads_to_at_most_once):
            if self.is_served(name):
                domains[name.partition(".")[0]].append(name)
        return domains
