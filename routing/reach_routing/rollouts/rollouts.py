"""A rollout, and the route that it keeps. Each stage is written into the fleet, where routing finds it."""

from collections.abc import Collection
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from reach_routing.common.errors import ReachError
from reach_routing.common.fields import CapabilityName, Model, Name, Positive
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet, Route
from reach_routing.rollouts.comparison import COST_FACTOR, Comparison, copyable, offered
from reach_routing.rollouts.copy_limits import most_at_once
from reach_routing.selection.candidates import permitted

#: The last stage leaves this percentage with the incumbents, to have something to compare with.
HELD_BACK = 10


class Proposal(Model):
    capability: CapabilityName
    candidate: Name
    steps: Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(max_length=20)] = [5, 25, 50, 100]
    window: Positive = 2000
    #: The percentage of live steps to copy, in a first stage with no real traffic.
    shadow: Annotated[float, Field(gt=0, le=100)] | None = None
    judge: CapabilityName | None = None
    cost_factor: Annotated[float, Field(gt=0, le=10**6)] = COST_FACTOR

    @model_validator(mode="after")
    def _judge_needs_copies(self) -> Self:
        if self.judge and not self.shadow:
            raise ValueError("a judge compares copies, so it needs `shadow`")
        return self

    @field_validator("steps")
    @classmethod
    def _rise_to_100(cls, steps: list[float]) -> list[float]:
        if steps[-1:] != [100] or any(share >= following for share, following in pairwise([0, *steps])):
            raise ValueError("should be percentages that rise to 100, such as 5,25,50,100")
        return steps


class Rollout(BaseModel, frozen=True, defer_build=True):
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
    shadow: float | None = None
    judge: str | None = None
    cost_factor: float = COST_FACTOR
    has_passed_shadow: bool = False

    @property
    def is_shadow(self) -> bool:
        """The candidate gets only copies."""
        return self.is_running and bool(self.shadow) and not self.has_passed_shadow

    def comparison(self) -> Comparison:
        """The comparison of its shadow stage, with nothing counted yet."""
        terms = self.model_dump(include={"id", "capability", "judge", "cost_factor"})
        return Comparison(**terms, candidate_id=self.candidate, is_live=True)

    @property
    def is_running(self) -> bool:
        return self.state == "running"

    @property
    def share(self) -> float:
        """The candidate's percentage."""
        if self.is_shadow or not self.is_running:
            return 100 if self.state == "promoted" else 0
        return self.steps[self.stage] if self.stage + 1 < len(self.steps) else max([100 - HELD_BACK, *self.steps[:-1]])

    @property
    def route(self) -> Route:
        if not self.is_running:
            targets = {self.candidate: 100.0} if self.state == "promoted" else self.incumbents
            return self.base.model_copy(update={"targets": targets})
        if self.is_shadow:
            fallback = [name for name in self.base.fallback if name != self.candidate]
            return self.base.model_copy(update={"targets": self.incumbents, "fallback": fallback})
        scale = (100 - self.share) / sum(self.incumbents.values())
        weights = {name: float(f"{weight * scale:.4g}") for name, weight in self.incumbents.items()}
        safety_net = {} if self.base.fallback else {"fallback": list(self.incumbents), "fallback_on_refusal": False}
        return self.base.model_copy(update={"targets": weights | {self.candidate: float(self.share)}, **safety_net})

    def is_undone_in(self, catalog: Catalog) -> bool:
        """It was promoted, and its route no longer gives it work."""
        route = catalog.plain_route(self.capability)
        return self.state == "promoted" and not (route and route.targets.get(self.candidate))

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def advanced(self) -> Self:
        if self.is_shadow:
            return self.but(has_passed_shadow=True)
        if self.stage + 1 < len(self.steps):
            return self.but(stage=self.stage + 1)
        return self.but(state="promoted", reason="it passed every stage")


Rollouts = dict[str, Rollout]
"""The latest of each capability."""


def begin(proposal: Proposal, catalog: Catalog, rollouts: Rollouts, rollout_id: str) -> Rollout:
    capability, candidate = offered(catalog, proposal.capability, proposal.candidate), proposal.candidate
    judge = proposal.judge and copyable(catalog, proposal.judge)
    if (last := rollouts.get(capability)) and last.is_running:
        advice = f"wait for it, or run `reach rollout abort {capability}`"
        raise ReachError("rollout_running", f"{last.candidate} is being rolled out for {capability}; {advice}")
    written = catalog.plain_route(capability)
    base = written or _as_ranked(catalog, capability, candidate)
    incumbents = {name: weight for name, weight in base.targets.items() if weight and name != candidate}
    if not incumbents:
        raise ReachError("invalid_params", f"only {candidate} serves {capability}, so there is nothing to compare with")
    rollout = Rollout(
        **dict(proposal) | {"capability": capability, "judge": judge},
        id=rollout_id,
        base=base,
        incumbents=incumbents,
        outdated=[*(last.outdated if last else ()), written.targets if written else {}],
    )
    if rollout.shadow:
        copyable(catalog, capability)
        if not most_at_once(Catalog(with_route(catalog.fleet, rollout, catalog)), candidate):
            cause = f"{candidate} shares a max_concurrency of 1 with real work, which a copy would hold up"
            raise ReachError("invalid_params", f"{cause}; raise it, or use `reach compare`")
    return rollout


def _as_ranked(catalog: Catalog, capability: str, candidate: str) -> Route:
    """A route that does what routing did without one: the top priority serves, and the rest take its failures."""
    priorities = {name: catalog.cards[name].priority for name in permitted(catalog, capability, None) - {candidate}}
    ranked = sorted(priorities, key=lambda name: (-priorities[name], name))
    targets = {name: 1.0 for name in ranked if priorities[name] == priorities[ranked[0]]}
    return Route.model_construct(capability=capability, targets=targets, fallback=ranked, fallback_on_refusal=False)


def with_route(fleet: Fleet, rollout: Rollout, catalog: Catalog) -> Fleet:
    routes, place = list(fleet.routes), _place(fleet, rollout.capability, catalog)
    routes[place : place + 1] = [rollout.route]
    return fleet.model_copy(update={"routes": routes})


def _place(fleet: Fleet, capability: str, catalog: Catalog) -> int:
    """The index of the capability's route with no `when`; past the end if there is none."""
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
        if rollout.is_running and targets == rollout.route.targets:  # the file was copied from this stage
            kept[capability] = rollout.but(outdated=[targets, *(each for each in rollout.outdated if each != targets)])
        elif targets in rollout.outdated and rollout.route.targets.keys() <= offering:
            fallback = [name for name in rollout.base.fallback if name in offering]
            kept[capability] = rollout.but(base=written or rollout.base.model_copy(update={"fallback": fallback}))
            file = with_route(file, kept[capability], catalog)
    return file, kept


def overruled(rollouts: Rollouts, catalog: Catalog, author: str) -> Rollouts:
    """Ends each rollout whose route's targets have been changed by `author`."""

    def as_it_stands(rollout: Rollout) -> Rollout:
        route = catalog.plain_route(rollout.capability)
        if route and route.targets == rollout.route.targets:
            return rollout if route == rollout.route else rollout.but(base=route)
        if rollout.is_running:
            return rollout.but(state="rolled_back", reason=f"{author} changed its route", outdated=[])
        return rollout.but(outdated=[])

    return {capability: as_it_stands(rollout) for capability, rollout in rollouts.items()}
