"""What a comparison concludes, in seeded simulations."""

import pytest

from reach_routing.model.observations import Observation
from reach_routing.rollouts.comparison import is_same
from reach_routing.rollouts.judge import Evidence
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
