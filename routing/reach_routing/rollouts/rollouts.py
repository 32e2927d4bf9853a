"""A rollout, and the route that it keeps. Each stage is written into the fleet, where routing finds it."""

from collections.abc import Collection
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator

from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.fields import CapabilityName, Model, Name, Positive
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet, Route
from reach_routing.selection.candidates import permitted

#: The last stage leaves this percentage with the incumbents, to have something to compare with.
HELD_BACK = 10


class Proposal(Model):
    capability: CapabilityName
    candidate: Name
    steps: Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(max_length=20)] = [5, 25, 50, 100]
    window: Positive = 2000

    @field_validator("steps")
    @classmethod
    def _rise_to_100(cls, steps: list[float]) -> list[float]:
        if steps[-1:] != [100] or any(share >= following for share, following in pairwise([0, *steps])):
            raise ValueError("should be percentages that rise to 100, such as 5,25,50,100")
        return steps


class Rollout(BaseModel, frozen=True):
    id: str
    capability: str
    candidate: str
    steps: list[float]
    window: int
    #: The route without the rollout, and the weights of its other targets.
    base: Route
    incumbents: dict[str, float]
    #: The targets that a fleet file written before this stage has; none, for a file with no such route.
    outdated: list[dict[str, float]]
    stage: int = 0
    state: Literal["running", "promoted", "rolled_back"] = "running"
    reason: str = ""

    @property
    def is_running(self) -> bool:
        return self.state == "running"

    @property
    def share(self) -> float:
        """The candidate's percentage."""
        if not self.is_running:
            return 100 if self.state == "promoted" else 0
        return self.steps[self.stage] if self.stage + 1 < len(self.steps) else max([100 - HELD_BACK, *self.steps[:-1]])

    @property
    def route(self) -> Route:
        if not self.is_running:
            targets = {self.candidate: 100.0} if self.state == "promoted" else self.incumbents
            return self.base.model_copy(update={"targets": targets})
        scale = (100 - self.share) / sum(self.incumbents.values())
        weights = {name: float(f"{weight * scale:.4g}") for name, weight in self.incumbents.items()}
        safety_net = {} if self.base.fallback else {"fallback": list(self.incumbents), "fallback_on_refusal": False}
        return self.base.model_copy(update={"targets": weights | {self.candidate: float(self.share)}, **safety_net})

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def advanced(self) -> Self:
        if self.stage + 1 < len(self.steps):
            return self.but(stage=self.stage + 1)
        return self.but(state="promoted", reason="it passed every stage")


Rollouts = dict[str, Rollout]
"""The latest of each capability."""


def begin(proposal: Proposal, catalog: Catalog, rollouts: Rollouts, rollout_id: str) -> Rollout:
    capability, candidate = catalog.exactly(proposal.capability), catalog.card(proposal.candidate).agent_id
    if candidate not in (offers := catalog.offers[capability]):
        raise ReachError("invalid_params", f"{candidate} does not offer {capability}{suggest(candidate, offers)}")
    if (last := rollouts.get(capability)) and last.is_running:
        advice = f"wait for it, or run `reach rollout abort {capability}`"
        raise ReachError("rollout_running", f"{last.candidate} is being rolled out for {capability}; {advice}")
    written = catalog.plain_route(capability)
    base = written or _as_ranked(catalog, capability, candidate)
    incumbents = {name: weight for name, weight in base.targets.items() if weight and name != candidate}
    if not incumbents:
        raise ReachError("invalid_params", f"only {candidate} serves {capability}, so there is nothing to compare with")
    return Rollout(
        **dict(proposal) | {"capability": capability},
        id=rollout_id,
        base=base,
        incumbents=incumbents,
        outdated=[*(last.outdated if last else ()), written.targets if written else {}],
    )


def _as_ranked(catalog: Catalog, capability: str, candidate: str) -> Route:
    """The route nearest to having none: the top priority shares the work, and the rest take its failures."""
    priorities = {name: catalog.cards[name].priority for name in permitted(catalog, capability, None) - {candidate}}
    ranked = sorted(priorities, key=lambda name: (-priorities[name], name))
    targets = {name: 1.0 for name in ranked if priorities[name] == priorities[ranked[0]]}
    return Route.model_construct(capability=capability, targets=targets, fallback=ranked, fallback_on_refusal=False)


def with_route(fleet: Fleet, rollout: Rollout, catalog: Catalog) -> Fleet:
    routes, place = list(fleet.routes), _place(fleet, rollout.capability, catalog)
    routes[place : place + 1] = [rollout.route]
    return fleet.model_copy(update={"routes": routes})


def _place(fleet: Fleet, capability: str, catalog: Catalog) -> int:
    """Of its route with no `when`; past the end if there is none."""
    for place, route in enumerate(fleet.routes):
        if route.when is None and catalog.canonical(route.capability) == capability:
            return place
    return len(fleet.routes)


def kept_in(file: Fleet, rollouts: Rollouts, catalog: Catalog, removed: Collection[str]) -> tuple[Fleet, Rollouts]:
    """A file whose targets are still those from before a rollout does not undo it, while its agents remain.

    Gives the file with those routes, and the rollouts so kept.
    """
    cards = {name: card for name, card in catalog.cards.items() if name not in removed}
    cards |= {card.agent_id: card.completed() for card in file.agents}
    kept = {}
    for capability, rollout in rollouts.items():
        offering = {name for name, card in cards.items() if any(each.name == capability for each in card.capabilities)}
        written = [*file.routes, None][_place(file, capability, catalog)]
        targets = written.targets if written else {}
        if rollout.is_running and targets == rollout.route.targets:  # copied from this stage, which will pass
            kept[capability] = rollout.but(outdated=[targets, *(each for each in rollout.outdated if each != targets)])
        elif targets in rollout.outdated and rollout.route.targets.keys() <= offering:
            fallback = [name for name in rollout.base.fallback if name in offering]
            kept[capability] = rollout.but(base=written or rollout.base.model_copy(update={"fallback": fallback}))
            file = with_route(file, kept[capability], catalog)
    return file, kept


def overruled(rollouts: Rollouts, catalog: Catalog, author: str) -> Rollouts:
    """Whoever gives a route other targets ends its rollout."""

    def as_it_stands(rollout: Rollout) -> Rollout:
        route = catalog.plain_route(rollout.capability)
        if route and route.targets == rollout.route.targets:
            return rollout if route == rollout.route else rollout.but(base=route)
        if rollout.is_running:
            return rollout.but(state="rolled_back", reason=f"{author} changed its route", outdated=[])
        return rollout.but(outdated=[])

    return {capability: as_it_stands(rollout) for capability, rollout in rollouts.items()}
