import statistics
from itertools import pairwise

import pytest

from reach_routing.model.observations import Observation, Recent
from reach_routing.rollouts.evidence import PROOF, Evidence, broke_down_alone
from reach_routing.selection.adaptive import Standings
from tests.routing.rollout_simulation import adapt, stops, trial


@pytest.mark.parametrize("scenario", ["equal", "equal, both failing 20%", "equal, through an outage of both"])
def test_an_equal_candidate_is_rarely_rolled_back(scenario):
    assert len(stops(scenario, runs=40, window=60)) <= 2


@pytest.mark.parametrize(
    ("scenario", "most"), [("fails 20% against 1%", 30), ("twice as slow", 80), ("10% rated bad against 1%", 120)]
)
def test_a_worse_candidate_is_stopped_early(scenario, most):
    found = stops(scenario, runs=30)
    assert len(found) == 30
    assert statistics.median(found) <= most


def after_bursts(*bursts):
    """A burst is (signal, the incumbent's ms, the candidate's ms). Each side works off 50 tasks, one at a time."""
    evidence, rollout = Evidence(), trial([50, 100], 2000)
    for number, (signal, *times) in enumerate(bursts):
        seen = [
            Observation("x", name, signal, ("r", 0), ms, number * 60_000 + place * ms)
            for name, ms in zip(("old", "new"), times, strict=True)
            for place in range(1, 51)
        ]
        for each in sorted(seen, key=lambda each: each.at):
            evidence.observe(each, rollout)
    return evidence


@pytest.mark.parametrize("times", [(100, 125), (125, 100), (0.1, 15)])
def test_outages_of_both_blame_neither_whichever_side_works_off_a_burst_first(times):
    assert after_bursts(*[("success", *times), ("error", *times)] * 5).strength < 3


def test_a_slow_candidate_is_caught_though_tasks_come_in_bursts():
    assert after_bursts(*[("success", 2, 300)] * 2).strength >= PROOF


def test_a_backlog_from_one_stage_does_not_pass_the_next():
    evidence, rollout = Evidence(), trial([50, 100], 10).advanced()
    for name in ["new", "old"] * 30:
        evidence.observe(Observation("x", name, "success", ("r", 0)), rollout)
    assert evidence.ruling(rollout) == "wait"


@pytest.mark.parametrize(
    ("incumbent", "alone"),
    [
        ("+" * 40, True),
        ("+" * 23, True),  # its list is full, and reaches back to the last failure
        ("+" * 19, False),
        ("+" * 20 + "-" + "+" * 19, False),  # it failed at the same time
        ("+" * 25 + "-" + "+" * 14, False),  # it failed just before, and has recovered first
        ("+" * 30 + "-" * 10, False),  # it fails often too
        (" " * 22 + "+" * 18, False),  # it has been silent since
    ],
)
def test_an_open_breaker_blames_the_candidate_only_while_the_incumbents_work(incumbent, alone):
    def recent(marks):
        return [Recent(mark == "+", -age) for age, mark in enumerate(marks) if mark != " "]

    assert broke_down_alone(recent(" " * 20 + "-----+"), [recent(incumbent)], len(incumbent)) == alone


@pytest.mark.parametrize("seed", range(3))
def test_traffic_leaves_a_failing_agent_and_comes_back_without_swinging(seed):
    shares = adapt(seed, [(1000, 0.02, 0.02), (2000, 0.5, 0.02), (4000, 0.02, 0.02)])
    healthy, failing, recovering = shares[:4], shares[6:12], shares[12:]
    assert set(healthy) == {0.5}
    assert all(0.04 < share < 0.25 for share in failing)
    assert all(later > earlier - 0.05 for earlier, later in pairwise(recovering))
    assert recovering[-1] == 0.5


def test_feedback_alone_moves_weight_gradually_down_to_a_floor():
    standings, weights = Standings(), []
    for _ in range(50):
        standings.observe(Observation("x", "b", "bad"))
        weights.append(standings.weigh({"a": 100, "b": 100, "spare": 0}))
    assert weights[0] == {"a": 100, "b": 100, "spare": 0}
    assert weights[-1] == {"a": 100, "b": 5, "spare": 0}
