import statistics
from itertools import pairwise

import pytest

from reach_routing.adaptive import Standings
from reach_routing.observations import Observation
from tests.operating.simulation import adapt, stops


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
