"""Which of several able agents gets a step. To add a rule, write a function and put it in a list."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from reach_routing.model.catalog import Offer


@dataclass(slots=True)
class Health:
    """An agent's live state. The default is an idle, healthy agent."""

    #: Why it can take no work: `gone`, `paused`, `offline`, `breaker_open`, `no_worker` or `throttled`.
    outage: str | None = None
    down_ms: int = 0
    load: int = 0
    success_rate: float = 1.0
    #: Its breaker is half-open, with room for a probe.
    wants_probe: bool = False
    #: The versions of its class that have a live worker, newest first; and whether a newer one has lost its workers.
    versions: Sequence[str] = ()
    newest_is_away: bool = False


@dataclass(frozen=True, slots=True)
class Contest:
    health: Callable[[str], Health]
    weights: Mapping[str, float]
    #: The same seed gives the same draw.
    seed: str


Rule = Callable[[Offer, Contest], float]


def draw(seed: str) -> float:
    """A number strictly between 0 and 1 that looks random and depends only on `seed`."""
    return (int.from_bytes(hashlib.blake2b(seed.encode(), digest_size=6).digest()) + 0.5) / 2**48


def by_weight(offer: Offer, contest: Contest) -> float:
    """Rendezvous hashing: a session keeps its agent until that agent leaves or loses weight."""
    return -contest.weights[offer.agent_id] / math.log(by_chance(offer, contest))


def by_priority(offer: Offer, contest: Contest) -> float:
    return offer.card.priority


def by_load(offer: Offer, contest: Contest) -> float:
    return -contest.health(offer.agent_id).load


def by_success_rate(offer: Offer, contest: Contest) -> float:
    return round(contest.health(offer.agent_id).success_rate, 2)


def by_chance(offer: Offer, contest: Contest) -> float:
    return draw(f"{contest.seed} {offer.key}")


LOST_THE_DRAW = "lost the weighted draw"
#: The highest score wins, and a tie goes to the next rule. The text says why the others lost.
UNDER_A_ROUTE: list[tuple[Rule, str]] = [(by_weight, LOST_THE_DRAW)]
OTHERWISE: list[tuple[Rule, str]] = [
    (by_priority, "lower priority"),
    (by_load, "higher load"),
    (by_success_rate, "lower success rate"),
    (by_chance, "lost the draw among equals"),
]


def best(offers: list[Offer], contest: Contest, lost: dict[str, str]) -> Offer:
    """The winner. Why each other agent lost is added to `lost`."""
    for rule, reason in UNDER_A_ROUTE if contest.weights else OTHERWISE:
        if len(offers) == 1:
            break
        scores = {offer: rule(offer, contest) for offer in offers}
        top = max(scores.values())
        lost |= {offer.agent_id: reason for offer in offers if scores[offer] < top}
        offers = [offer for offer in offers if scores[offer] == top]
    return offers[0]
