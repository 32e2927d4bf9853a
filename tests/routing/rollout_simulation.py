"""Seeded simulations of the judge and of adaptive routes. `python -m tests.routing.rollout_simulation` prints them."""

import random
import statistics
from dataclasses import dataclass

from reach_routing.model.fleet import Route
from reach_routing.model.observations import Observation
from reach_routing.rollouts.evidence import Evidence
from reach_routing.rollouts.rollouts import Rollout
from reach_routing.selection.adaptive import Standings


@dataclass(frozen=True)
class Version:
    fails: float = 0.01
    #: The median; times are log-normal, with a P95 of 2.3 times this.
    ms: float = 500
    #: The share of its results that is rated bad. Nobody says "good".
    disliked: float = 0.01


SCENARIOS = {
    "equal": (Version(), Version(), False),
    "equal, both failing 20%": (Version(fails=0.2), Version(fails=0.2), False),
    "equal, through an outage of both": (Version(), Version(), True),
    "10% slower": (Version(ms=550), Version(), False),
    "fails 20% against 1%": (Version(fails=0.2), Version(), False),
    "fails 5% against 1%": (Version(fails=0.05), Version(), False),
    "twice as slow": (Version(ms=1000), Version(), False),
    "10% rated bad against 1%": (Version(disliked=0.1), Version(), False),
}


def trial(steps, window):
    base = Route(capability="x", targets={"old": 1})
    return Rollout(
        id="r",
        capability="x",
        candidate="new",
        steps=steps,
        window=window,
        base=base,
        incumbents={"old": 1},
        outdated=[],
    )


def roll_out(seed, candidate, incumbent, outage, window=2000):
    """Gives how it ended, and after how many of the candidate's attempts. Ten tasks come each second."""
    dice, evidence, tasks, rollout = random.Random(seed), Evidence(), 0, trial([5, 25, 50, 100], window)
    while rollout.is_running:
        tasks += 1
        name, version = ("new", candidate) if dice.random() * 100 < rollout.share else ("old", incumbent)
        failed = dice.random() < version.fails or (outage and 300 < tasks <= 900)
        seen = Observation(
            "x", name, "success", ("r", rollout.stage), version.ms * dice.lognormvariate(0, 0.5), tasks * 100
        )
        evidence.observe(seen._replace(signal="error") if failed else seen, rollout)
        if not failed and dice.random() < version.disliked:
            evidence.observe(seen._replace(signal="bad"), rollout)
        if name == "new" and (ruling := evidence.ruling(rollout)) != "wait":
            rollout = rollout.advanced() if ruling == "advance" else rollout.but(state="rolled_back")
    return rollout.state, evidence.candidate.attempts


def stops(scenario, runs, window=2000):
    """The candidate's attempts, in each run that was rolled back."""
    ends = [roll_out(seed, *SCENARIOS[scenario], window) for seed in range(runs)]
    return sorted(attempts for state, attempts in ends if state == "rolled_back")


def adapt(seed, phases, block=250):
    """Two agents of equal weight; `phases` gives (tasks, how often b fails, how often a does). Gives b's shares."""
    dice, standings, shares = random.Random(seed), Standings(), []
    for tasks, b_fails, a_fails in phases:
        for task in range(tasks):
            weights = standings.weigh({"a": 50, "b": 50})
            [name] = dice.choices(list(weights), list(weights.values()))
            failed = dice.random() < (b_fails if name == "b" else a_fails)
            standings.observe(Observation("x", name, "error" if failed else "success"))
            if task % block == block - 1:
                shares.append(weights["b"] / sum(weights.values()))
    return shares


if __name__ == "__main__":
    RUNS = 200
    print(f"| Candidate | Rolled back, of {RUNS} | After its attempts: median | 9 in 10 within |\n|---|---|---|---|")
    for scenario in SCENARIOS:
        found = stops(scenario, RUNS)
        when = (f"{statistics.median(found):.0f}", found[len(found) * 9 // 10]) if len(found) > RUNS / 2 else ("", "")
        print(f"| {scenario} | {len(found) / RUNS:.1%} | {when[0]} | {when[1]} |", flush=True)
    print("\nb's share every 250 tasks: 1,000 with both failing 2%, 2,000 with b failing 50%, then 3,000 as at first")
    runs = [adapt(seed, [(1000, 0.02, 0.02), (2000, 0.5, 0.02), (3000, 0.02, 0.02)]) for seed in range(20)]
    print(" ".join(f"{statistics.median(block):.0%}" for block in zip(*runs, strict=True)))
