"""Seeded shadow stages, decided by the real comparison: `python -m tests.routing.shadow_simulation [FIRST_SEED]`."""

import random
import statistics
import sys

from reach_routing.rollouts.comparison import Answer, Comparison, Pair


def run(seed, *, loses=0.5, right=0.8, window=2000, judge=None, fails=0.02, cost=1.0):
    """The ruling, and how many copies it took. Every result differs, and both sides fail and vary in time and cost."""
    dice = random.Random(seed)
    comparison = Comparison(id=str(seed), capability="x.y", candidate_id="new", judge="x.judge")

    def answer(agent_id, fails, cost):
        signal = "error" if dice.random() < fails else "success"
        ms, micros = dice.lognormvariate(6, 0.5), round(dice.lognormvariate(7, 0.7) * cost)
        return Answer(agent_id=agent_id, signal=signal, ms=ms, cost_micros=micros)

    while (ruling := comparison.ruling(window)) == "wait":
        ours = answer("new", fails, cost)
        pair, verdict = Pair(copy_id="", task_id="", step_id="", incumbent=answer("old", 0.02, 1)), "failed"
        if ours.signal == pair.incumbent.signal == "success":
            pair.candidate_is = comparison.next_position()
            picks_candidate = (dice.random() >= loses) == (dice.random() < right)
            choice = "a" if picks_candidate == (pair.candidate_is == "a") else "b"
            verdict = pair.judged(judge(dice) if judge else {"better": choice})
        comparison.add(pair, ours, verdict)
    return ruling, comparison.compared


def stopped(runs, first_seed=0, **terms):
    """The share of runs that were stopped, and the median number of copies."""
    results = [run(seed, **terms) for seed in range(first_seed, first_seed + runs)]
    return sum(ruling == "roll_back" for ruling, _ in results) / runs, statistics.median(n for _, n in results)


if __name__ == "__main__":
    first_seed = int(sys.argv[1]) if sys.argv[1:] else 0
    for window, runs in ((40, 1000), (100, 1000), (300, 1000), (2000, 400)):
        for loses in (0.7, 0.5):
            outcome = stopped(runs, first_seed, loses=loses, window=window)
            print(f"window {window}, loses {loses}, {runs} runs:", outcome, flush=True)
