"""The evidence from a rollout's real traffic: a sequential test of whether the candidate is worse than the incumbents.

The test is a bet (an e-value) that the candidate is worse, in five ways. If it is as good, every bet is fair at best,
so the chance that a stake of 1 ever grows to 20 is under 1 in 20, however often anyone looks (Ville's inequality).
Attempts are compared only within small groups from the same moment, so an outage that hits both wins no bet.
"""

from bisect import bisect_left
from itertools import takewhile
from math import comb
from typing import Literal

from pydantic import BaseModel

from reach_routing.model.observations import Observation, Recent
from reach_routing.rollouts.comparison import TOLERATED_FACTOR, TOLERATED_MS
from reach_routing.rollouts.rollouts import Rollout
from reach_routing.rollouts.statistics import DOUBTFUL, Costs, is_enough_to_stop

PROOF = 20
#: Each sign of trouble, with its part of the stake.
SIGNS = {"error": 0.4, "invalid_result": 0.15, "handover": 0.15, "bad": 0.15, "slow": 0.15}
#: Three bets on each sign: how many times the incumbents' odds the candidate has, or for time, how much is wagered.
_ODDS, _WAGERS = (2, 6, 25), (0.2, 0.5, 0.9)
#: Above this, a stage lasts up to a second window.
_DOUBT = 3
_GROUP_MS, _MOST_IN_GROUP = 5000, 100
#: A run of failures is no accident if it is less likely than this at the incumbents' rate.
_NO_ACCIDENT = 1e-6


class Tally(BaseModel, defer_build=True):
    attempts: int = 0
    signals: dict[str, int] = {}
    success_ms: float = 0
    costs: Costs = Costs()
    #: By stage.
    successes: dict[int, int] = {}
    #: Attempts that have not been compared yet, as (signal, agent_ms).
    group: list[tuple[str, float]] = []


class Evidence(BaseModel, defer_build=True):
    candidate: Tally = Tally()
    incumbent: Tally = Tally()
    bets: dict[str, list[float]] = {}
    #: Since when both sides have had attempts in the group.
    group_began: int = 0
    #: How the incumbents' last attempt before the group went.
    signal_before: str = ""
    stage: int = -1
    #: The candidate's attempts that this stage drew, and how many of them have been compared.
    drawn: int = 0
    compared: int = 0

    @property
    def strength(self) -> float:
        return sum(map(sum, self.bets.values()))

    @property
    def worst_sign(self) -> str:
        return max(self.bets, key=lambda sign: sum(self.bets[sign]))

    def cost_score(self, rollout: Rollout) -> float:
        return self.candidate.costs.score(self.incumbent.costs, rollout.cost_factor)

    def progress(self, rollout: Rollout) -> tuple[int, int]:
        """How many attempts the present stage has compared, and how many it takes as things stand."""
        looks_worse = self.strength >= _DOUBT or self.cost_score(rollout) >= DOUBTFUL
        return self.compared if self.stage == rollout.stage else 0, rollout.window * (2 if looks_worse else 1)

    def ruling(self, rollout: Rollout) -> Literal["wait", "advance", "roll_back"]:
        compared, needed = self.progress(rollout)
        if self.strength >= PROOF or is_enough_to_stop(self.cost_score(rollout), compared, rollout.window, needed):
            return "roll_back"
        return "advance" if compared >= needed else "wait"

    def observe(self, seen: Observation, rollout: Rollout) -> None:
        if self.strength >= PROOF or not seen.trial:
            return
        self._stake(rollout)
        is_candidate, stage = seen.agent_id == rollout.candidate, seen.trial[1]
        tally = self.candidate if is_candidate else self.incumbent
        tally.signals[seen.signal] = tally.signals.get(seen.signal, 0) + 1
        if seen.signal == "bad":
            self._bet_on_rating(is_candidate, stage)
        if seen.is_feedback:
            return
        tally.attempts += 1
        if seen.signal == "success":
            tally.costs.add(seen.cost_micros)
            tally.success_ms += seen.agent_ms
            tally.successes[stage] = tally.successes.get(stage, 0) + 1
        self.drawn += is_candidate and stage == self.stage
        if is_candidate or self.candidate.group:  # the incumbents' attempts count from the candidate's first
            tally.group.append((seen.signal, seen.agent_ms))
            del tally.group[:-_MOST_IN_GROUP]
        if not is_candidate:  # with no attempt of the candidate's, a group is full at once and bets nothing
            self.group_began = self.group_began or seen.at
            if self._group_is_full(rollout.share, seen.at):
                self._bet_on_group()
                self.group_began, self.signal_before = 0, seen.signal

    def _stake(self, rollout: Rollout) -> None:
        """Half at the start and the rest by stage, so that a good beginning cannot hide trouble under more load."""
        while self.stage < rollout.stage:
            self.stage, self.drawn, self.compared = self.stage + 1, 0, 0
            stake = 0.5 / len(rollout.steps) + (0.5 if self.stage == 0 else 0)
            for sign, part in SIGNS.items():
                self.bets[sign] = [bet + stake * part / 3 for bet in self.bets.get(sign, (0, 0, 0))]

    def _group_is_full(self, share: float, now: int) -> bool:
        enough = min(len(self.candidate.group) * (100 - share) / share * 0.75, _MOST_IN_GROUP)
        return len(self.incumbent.group) >= enough or now > self.group_began + _GROUP_MS

    def _bet_on_group(self) -> None:
        ours, theirs = self.candidate.group, self.incumbent.group
        # The candidate may be the later of the two to work off its share of an outage.
        for sign in {signal for signal, _ in ours + theirs} - {"success", self.signal_before}:
            hits = [sum(signal == sign for signal, _ in group) for group in (ours, theirs)]
            self._pay(sign, [_likelihood_ratio(odds, len(ours), len(theirs), *hits) for odds in _ODDS])
        self._bet_on_times(*([ms for signal, ms in group if signal == "success"] for group in (ours, theirs)))
        self.candidate.group, self.incumbent.group, self.compared = [], [], self.drawn

    def _bet_on_times(self, ours: list[float], theirs: list[float]) -> None:
        """One bet for each pair that can be made, since a slow candidate's attempts come in a few large groups."""
        pairs = min(len(ours), len(theirs))
        for first in range(pairs):
            usual = sorted(ms * TOLERATED_FACTOR + TOLERATED_MS for ms in theirs[first::pairs])
            ranks = [bisect_left(usual, ms) / len(usual) for ms in ours[first::pairs]]
            self._pay("slow", [1 + wager * (2 * sum(ranks) / len(ranks) - 1) for wager in _WAGERS])

    def _bet_on_rating(self, is_candidate: bool, stage: int) -> None:
        """Among equals, a bad rating is the candidate's as often as a result is. So good ratings are not needed."""
        ours, theirs = (tally.successes.get(stage, 0) + 1 for tally in (self.candidate, self.incumbent))
        share = ours / (ours + theirs)
        self._pay("bad", [(odds if is_candidate else 1) / (1 - share + share * odds) for odds in _ODDS])

    def _pay(self, sign: str, payoffs: list[float]) -> None:
        self.bets[sign] = [bet * payoff for bet, payoff in zip(self.bets[sign], payoffs, strict=True)]


def _likelihood_ratio(odds: int, ours: int, theirs: int, our_hits: int, their_hits: int) -> float:
    """How much likelier this split of a group's troubles is at `odds` than at even odds."""
    hits = our_hits + their_hits
    ways = sum(comb(ours, split) * comb(theirs, hits - split) * odds**split for split in range(min(ours, hits) + 1))
    return float(odds**our_hits * comb(ours + theirs, hits) / ways)


def broke_down_alone(candidate: list[Recent], incumbents: list[list[Recent]], most: int) -> bool:
    """For a candidate whose breaker has opened, which ends its attempts before any bet can be won.

    Each list has up to `most` attempts, newest first. The incumbents must have worked all through its failures.
    """
    failures = list(takewhile(lambda each: not each.succeeded, candidate))
    theirs = [each for attempts in incumbents for each in attempts]
    if not failures or not any(each.at >= failures[0].at for each in theirs):
        return False
    for attempts in incumbents:
        meanwhile = sum(each.at >= failures[-1].at for each in attempts)
        is_too_late = len(attempts) == most and attempts[-1].at >= failures[0].at
        if is_too_late or not all(each.succeeded for each in attempts[: meanwhile + 1]):
            return False
    rate = (sum(not each.succeeded for each in theirs) + 1) / (len(theirs) + 2)
    return rate ** len(failures) < _NO_ACCIDENT
