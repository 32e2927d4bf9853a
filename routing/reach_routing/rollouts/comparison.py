"""A comparison: the same steps at a candidate and at the incumbents, counted pair by pair.

It serves both `reach compare` and a rollout's shadow stage. Results that merely differ count for nothing.
"""

import json
from math import ceil
from typing import Literal

from pydantic import BaseModel

from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.payload import Object
from reach_routing.model.catalog import Catalog
from reach_routing.model.observations import Signal
from reach_routing.model.usage import MICROS
from reach_routing.policy.shadow import never_once
from reach_routing.rollouts import statistics
from reach_routing.rollouts.statistics import CONVINCING, DOUBTFUL, Costs, is_enough_to_stop, sign_score
from reach_routing.selection.ranking import draw

#: A candidate may take this many times as long, and this much more, without being slow.
TOLERATED_FACTOR, TOLERATED_MS = 1.3, 20
COST_FACTOR = 1.3
_MOST_TIMES, _MOST_SHOWN = 1000, 200
#: A candidate that loses 70% of pairs, before a judge that is right 80% of the time, can stay under `DOUBTFUL` by luck
#: for this many pairs. Until then any deficit is a doubt.
_FEW_PAIRS = 200
#: By this many pairs, that candidate is all but sure to be `CONVINCING`. A doubt prolongs a stage at least so far.
_ENOUGH_PAIRS = 500
FAULTS = {
    "error": "it failed more often than the incumbents",
    "invalid_result": "it gave more invalid results than the incumbents",
    "handover": "it asked for a person more often than the incumbents",
    "bad": "it got more bad feedback than the incumbents",
    "slow": "it was slower than the incumbents",
    "cost": "it cost more than its cost factor allows",
    "judge": "the judge preferred the incumbents' results",
}
_FAILURES: tuple[Signal, ...] = ("error", "invalid_result", "handover")

#: From the candidate's side. `differs` means that no judge ruled on it, and `failed` that a side gave no result.
Verdict = Literal["worse", "failed", "better", "tie", "differs", "same"]


class Answer(BaseModel, frozen=True, defer_build=True):
    """How one side's first attempt at a step went."""

    agent_id: str
    signal: Signal
    ms: float = 0
    cost_micros: int = 0


class Pair(BaseModel, defer_build=True):
    """It holds no user's data. That stays in the copy, which is erased with its task."""

    copy_id: str
    task_id: str
    step_id: str
    incumbent: Answer
    candidate: Answer | None = None
    #: Set when it goes to the judge.
    candidate_is: Literal["a", "b"] | None = None
    verdict: Verdict | None = None

    def judged(self, answer: object) -> Verdict:
        better = answer.get("better") if isinstance(answer, dict) else None
        if better not in ("a", "b", "tie"):
            return "differs"
        return "tie" if better == "tie" else "better" if better == self.candidate_is else "worse"


class Side(BaseModel, defer_build=True):
    signals: dict[str, int] = {}
    #: Of its latest successes.
    times: list[float] = []
    spent: int = 0
    #: Of the pairs in which both sides succeeded, since failing is cheap.
    costs: Costs = Costs()
    #: Pairs in which only this side failed; and in which it was the slower, with the candidate's allowance.
    failed_alone: int = 0
    slower: int = 0

    def add(self, answer: Answer, other: Answer) -> None:
        self.signals[answer.signal] = self.signals.get(answer.signal, 0) + 1
        self.spent += answer.cost_micros
        self.failed_alone += answer.signal != "success" and other.signal == "success"
        if answer.signal == "success":
            self.times.append(answer.ms)
            del self.times[:-_MOST_TIMES]

    def report(self) -> Object:
        count, successes, times = sum(self.signals.values()), self.signals.get("success", 0), sorted(self.times)
        return {
            "success_rate": successes / count if count else None,
            "success_interval": statistics.interval(successes, count),
            **{name: self.signals.get(name, 0) for name in _FAILURES},
            "p95_ms": times[ceil(len(times) * 0.95) - 1] if times else None,
            "cost_usd": self.spent / MICROS,
        }


class Comparison(BaseModel, defer_build=True):
    id: str
    capability: str
    candidate_id: str
    judge: str | None = None
    cost_factor: float = COST_FACTOR
    #: It is a rollout's shadow stage, and has that rollout's id.
    is_live: bool = False
    is_over: bool = False
    #: Rises with each write.
    version: int = 0
    candidate: Side = Side()
    incumbent: Side = Side()
    incumbents: list[str] = []
    verdicts: dict[str, int] = {}
    sent_to_judge: int = 0
    #: The first pairs that differ.
    shown: list[Pair] = []

    @property
    def compared(self) -> int:
        return sum(self.verdicts.values())

    def next_position(self) -> Literal["a", "b"]:
        """Random, but even within every two pairs, so that a judge's liking for a position cancels out."""
        block, place = divmod(self.sent_to_judge, 2)
        self.sent_to_judge += 1
        return "a" if (draw(f"{self.id} {block}") < 0.5) == bool(place) else "b"

    def add(self, pair: Pair, ours: Answer, verdict: Verdict) -> bool:
        """Gives whether the pair is kept to be shown."""
        theirs = pair.incumbent
        self.candidate.add(ours, theirs)
        self.incumbent.add(theirs, ours)
        self.incumbents = sorted({*self.incumbents, theirs.agent_id})
        self.verdicts[verdict] = self.verdicts.get(verdict, 0) + 1
        if ours.signal == theirs.signal == "success":
            self.candidate.costs.add(ours.cost_micros)
            self.incumbent.costs.add(theirs.cost_micros)
            is_slow = ours.ms > theirs.ms * TOLERATED_FACTOR + TOLERATED_MS
            (self.candidate if is_slow else self.incumbent).slower += 1
        if is_shown := verdict != "same" and len(self.shown) < _MOST_SHOWN:
            self.shown.append(pair.model_copy(update={"candidate": ours, "verdict": verdict}))
        return is_shown

    def scores(self) -> dict[str, float]:
        """A score for each fault. The kinds of failure share one, under the kind where the candidate does worst."""
        ours, theirs = self.candidate, self.incumbent
        failure = max(_FAILURES, key=lambda name: ours.signals.get(name, 0) - theirs.signals.get(name, 0))
        return {
            failure: sign_score(ours.failed_alone, theirs.failed_alone),
            "judge": sign_score(self.verdicts.get("worse", 0), self.verdicts.get("better", 0)),
            "slow": sign_score(ours.slower, theirs.slower),
            "cost": ours.costs.score(theirs.costs, self.cost_factor),
        }

    def worst(self) -> tuple[str, float]:
        return max(self.scores().items(), key=lambda each: each[1])

    @property
    def _uncounted(self) -> int:
        """The unjudged pairs, if the worst score is the judge's, since they are no evidence for that score."""
        return self.verdicts.get("differs", 0) if self.worst()[0] == "judge" else 0

    @property
    def looks_worse(self) -> bool:
        score = self.worst()[1]
        return score >= DOUBTFUL or (score > 0 and self.compared - self._uncounted < _FEW_PAIRS)

    def needed(self, window: int) -> int:
        """How many pairs the shadow stage takes, as things stand."""
        return max(2 * window, _ENOUGH_PAIRS + self._uncounted) if self.looks_worse else window

    def ruling(self, window: int) -> Literal["wait", "advance", "roll_back"]:
        needed = self.needed(window)
        if is_enough_to_stop(self.worst()[1], self.compared, window, needed):
            return "roll_back"
        return "advance" if self.compared >= needed else "wait"

    def report(self) -> Object:
        counts = {name: self.verdicts.get(name, 0) for name in ("same", "better", "worse", "tie")}
        fault, score = self.worst()
        return {
            "comparison_id": self.id,
            "capability": self.capability,
            "judge": self.judge,
            "live": self.is_live,
            "over": self.is_over,
            "compared": self.compared,
            **counts,
            "unjudged": self.verdicts.get("differs", 0),
            "better_interval": statistics.interval(counts["better"], counts["better"] + counts["worse"]),
            "candidate": {"agent_id": self.candidate_id, **self.candidate.report()},
            "incumbent": {"agent_id": ", ".join(self.incumbents), **self.incumbent.report()},
            "finding": "worse" if score >= CONVINCING else "unclear" if self.looks_worse else "no_worse",
            "reason": FAULTS[fault] if self.looks_worse else "",
        }


def is_same(ours: str, theirs: str) -> bool:
    """Whether two JSON texts have the same value. Key order is ignored, and 1.0 equals 1, but true does not."""

    def canonical(text: str) -> str:
        value = json.loads(text, parse_float=lambda each: int(number) if (number := float(each)) % 1 == 0 else number)
        return json.dumps(value, sort_keys=True)

    return ours == theirs or canonical(ours) == canonical(theirs)


def offered(catalog: Catalog, capability: str, candidate: str) -> str:
    """The capability's own name, if the candidate offers it."""
    capability, candidate = catalog.exactly(capability), catalog.card(candidate).agent_id
    if candidate not in (offers := catalog.offers[capability]):
        raise ReachError("invalid_params", f"{candidate} does not offer {capability}{suggest(candidate, offers)}")
    return capability


def copyable(catalog: Catalog, name: str) -> str:
    """The capability's own name, if a copy may reach it."""
    if (capability := catalog.exactly(name)) in catalog.at_most_once:
        raise ReachError("invalid_params", never_once(capability))
    return capability
