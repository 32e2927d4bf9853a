"""What a comparison concludes, in seeded simulations."""

import pytest

from reach_routing.model.observations import Observation
from reach_routing.rollouts.comparison import Comparison, is_same
from reach_routing.rollouts.evidence import Evidence
from reach_routing.rollouts.rollouts import Rollout
from tests.routing.shadow_simulation import stopped


@pytest.mark.parametrize("terms", [{"loses": 0.7}, {"fails": 0.2}, {"cost": 2}])
def test_a_worse_candidate_is_stopped(terms):
    assert stopped(20, **terms)[0] == 1


@pytest.mark.parametrize(
    "terms",
    [{}, {"cost": 1.1}, {"judge": lambda dice: {"better": "a"}}, {"judge": lambda dice: dice.choice([None, "b", {}])}],
)
def test_an_equal_candidate_passes_whatever_the_judge_does(terms):
    assert stopped(60, window=100, **terms)[0] <= 0.1


def test_a_small_window_still_stops_a_losing_candidate():
    assert stopped(40, first_seed=10**6, window=100, loses=0.7)[0] >= 0.95


@pytest.mark.parametrize(
    "verdicts, ruling",
    [
        ({"worse": 21, "better": 19}, "wait"),
        ({"worse": 20, "better": 20}, "advance"),
        ({"worse": 115, "better": 85}, "wait"),
        ({"worse": 255, "better": 245}, "advance"),
        ({"worse": 280, "better": 220}, "roll_back"),
        ({"worse": 5, "differs": 600}, "wait"),
        ({"differs": 40}, "advance"),
    ],
)
def test_a_candidate_that_looks_worse_gets_no_real_work_on_little_evidence(verdicts, ruling):
    comparison = Comparison(id="c", capability="x.y", candidate_id="new", judge="x.judge", verdicts=verdicts)
    assert comparison.ruling(window=40) == ruling


def test_equal_json():
    assert is_same('{"a":1,"b":[2.0]}', '{"b":[2],"a":1}')
    assert not is_same("[1]", "[true]") and not is_same("1.5", "1")


@pytest.mark.parametrize("cost, ruling", [(1300, "advance"), (1500, "roll_back")])
def test_real_traffic_weighs_cost_too(cost, ruling):
    rollout = Rollout.model_construct(id="r", candidate="new", steps=[50, 100], window=20)
    evidence = Evidence()
    for at in range(1, 25):
        for agent_id, micros in (("new", cost), ("old", 1000)):
            evidence.observe(Observation("x.y", agent_id, "success", ("r", 0), 10, at, micros), rollout)
    assert evidence.ruling(rollout) == ruling
