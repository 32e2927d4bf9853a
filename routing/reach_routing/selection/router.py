"""The routing decision: of a step's candidates, the one that gets it now."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from reach_routing.common.payload import Object
from reach_routing.model.catalog import Catalog, Offer
from reach_routing.model.fleet import Route
from reach_routing.selection.adaptive import Standings
from reach_routing.selection.candidates import Need, candidates
from reach_routing.selection.ranking import LOST_THE_DRAW, Contest, Health, best

OUTAGES = {
    "gone": "it is not in the fleet",
    "paused": "it is paused",
    "offline": "it is offline",
    "breaker_open": "its breaker is open",
    "no_worker": "it has no live worker",
    "throttled": "it is throttled, and has a backlog",
}
_MOST_LOSERS = 20
_PROBED = "another agent needed a half-open probe"


class HealthReader:
    """Agents' health, read only if the choice depends on it.

    While `assume_healthy`, every agent is taken to be up. If the winner or a rival in its draw is not, the ledger
    refuses the order, and the decision is made again with their real health. So the common case costs no read.
    """

    def __init__(
        self,
        read: Callable[[list[str]], dict[str, Health]],
        standings: Callable[[str], Standings] = lambda capability: Standings(),
        *,
        assume_healthy: bool = False,
    ) -> None:
        self._read, self.standings, self.assume_healthy = read, standings, assume_healthy
        self._known: dict[str, Health] = {}

    def of(self, agent_id: str, along_with: list[Offer]) -> Health:
        if agent_id not in self._known:
            self._known |= self._read(list({agent_id, *(offer.agent_id for offer in along_with)} - self._known.keys()))
        return self._known[agent_id]

    def outage(self, agent_id: str, along_with: list[Offer]) -> str | None:
        return None if self.is_unread(agent_id) else self.of(agent_id, along_with).outage

    def is_unread(self, agent_id: str) -> bool:
        return self.assume_healthy and agent_id not in self._known

    def wants_probe(self, agent_id: str) -> bool:
        return agent_id in self._known and self._known[agent_id].wants_probe

    def count_assigned(self, agent_id: str) -> None:
        if agent_id in self._known:
            self._known[agent_id].load += 1
            self._known[agent_id].wants_probe = False


@dataclass(slots=True)
class Decision:
    offer: Offer
    #: Set when no candidate can take the step now: the state of the one that it waits for.
    waits: Health | None
    lost: dict[str, str]
    route: Route | None
    route_index: int | None
    #: The agents that rank lower, and would have had the step if they were known to need a probe.
    outranked: list[str] = field(default_factory=list)

    @property
    def outdrawn(self) -> list[str]:
        """The route's targets that lost only by chance."""
        return [name for name, why in self.lost.items() if why == LOST_THE_DRAW and name != self.offer.agent_id]

    @property
    def is_fair_draw(self) -> bool:
        """Chance alone chose among the live targets of a route with no `when`, so that they can be compared."""
        if self.route is None or self.route.when is not None or not self.outdrawn:
            return False
        rivals = self.route.weighted - {self.offer.agent_id}
        return all(self.lost.get(name) in (LOST_THE_DRAW, *OUTAGES.values()) for name in rivals)

    def explained(self) -> Object:
        lost = [(agent_id, why) for agent_id, why in self.lost.items() if agent_id != self.offer.agent_id]
        explanation: Object = {"lost": dict(lost[-_MOST_LOSERS:])} if lost else {}
        if self.route_index is not None:
            explanation["route"] = self.route_index
        if self.waits:
            explanation["waits"] = OUTAGES[self.waits.outage or ""]
        return explanation


def decide(catalog: Catalog, need: Need, agents: HealthReader, seed: str) -> Decision:
    """`seed` stands in for chance: the session under a route, so that it sticks, else the step."""
    found = candidates(catalog, need)
    everyone = [offer for tier in found.tiers for offer in tier]
    contest = Contest(
        lambda agent_id: agents.of(agent_id, everyone), _weights(catalog, need, found.route, agents), seed
    )
    lost, waits, outranked = found.lost, None, list[str]()
    # A route's draw brings probes by itself. An at-most-once call is no probe, since a failure would need a person.
    may_probe = found.route is None and need.capability not in catalog.at_most_once
    begun = [offer for offer in everyone if offer.agent_id == need.resumes_at] if need.resumes_at else []
    for tier in [begun[:1], *found.tiers] if begun else found.tiers:
        if winner := _best_able(tier, contest, agents, everyone, lost):
            if may_probe and len(tier) > 1:
                winner, outranked = _or_a_probe(winner, tier, agents, lost)
            break
    else:
        winner = _best_to_wait_for(everyone, need, contest)
        since_the_last_went = min(contest.health(offer.agent_id).down_ms for offer in everyone)
        waits = replace(contest.health(winner.agent_id), down_ms=since_the_last_went)
    for offer in everyone:
        lost.setdefault(offer.agent_id, "kept in reserve")
    agents.count_assigned(winner.agent_id)
    return Decision(winner, waits, lost, found.route, found.route_index, outranked)


def _or_a_probe(
    winner: Offer, tier: list[Offer], agents: HealthReader, lost: dict[str, str]
) -> tuple[Offer, list[str]]:
    """Prefers a half-open agent to the winner. One that always ranks lower would else never get a probe."""
    for offer in tier:
        if offer is not winner and agents.wants_probe(offer.agent_id) and not agents.wants_probe(winner.agent_id):
            lost[winner.agent_id] = _PROBED
            return offer, []
    return winner, [offer.agent_id for offer in tier if offer is not winner and agents.is_unread(offer.agent_id)]


def _best_to_wait_for(offers: list[Offer], need: Need, contest: Contest) -> Offer:
    """First one that works, however slowly; then one that lacks only a worker, since an autoscaler sees its queue.

    A route's order beats priority.
    """

    def preference(offer: Offer) -> tuple[int, bool, int]:
        nearness = {"throttled": 2, "no_worker": 1}.get(contest.health(offer.agent_id).outage or "", 0)
        return nearness, offer.key == need.current, 0 if contest.weights else offer.card.priority

    return max(offers, key=preference)


def _weights(catalog: Catalog, need: Need, route: Route | None, agents: HealthReader) -> dict[str, float]:
    if route is None:
        return {}
    on_trial = route.when is None and need.capability in catalog.trials
    return agents.standings(need.capability).weigh(route.targets) if route.adaptive and not on_trial else route.targets


def _best_able(
    tier: list[Offer], contest: Contest, agents: HealthReader, everyone: list[Offer], lost: dict[str, str]
) -> Offer | None:
    outages = {offer.agent_id: agents.outage(offer.agent_id, everyone) for offer in tier}
    lost |= {agent_id: OUTAGES[outage] for agent_id, outage in outages.items() if outage}
    able = [offer for offer in tier if not outages[offer.agent_id]]
    if not able:
        return None
    winner = best(able, contest, lost)
    if len(able) > 1 and any(agents.outage(offer.agent_id, everyone) for offer in able):  # learnt while ranking
        return _best_able(tier, contest, agents, everyone, lost)
    return winner
