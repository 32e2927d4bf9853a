"""`adaptive: true`: a route's weights follow each agent's recent success and feedback."""

from collections.abc import Mapping

from pydantic import BaseModel

from reach_routing.model.observations import Observation

#: The least share of its weight that an agent keeps. Higher costs more failures; lower notices a recovery later.
FLOOR = 0.05
#: How far one attempt and one rating move a score. Higher reacts sooner, and to noise too.
_ATTEMPT_STEP, _RATING_STEP = 0.02, 0.08
#: Many people rate only what was bad, so each success also raises the rating a little.
_RATING_RECOVERY = 0.004
#: Agents this close to the best keep their whole weight, so that chance moves no session between equals.
_NEAR_ENOUGH = 0.9
_STEEPNESS = 4


class Standing(BaseModel, defer_build=True):
    success: float = 1
    liked: float = 1


class Standings(BaseModel, defer_build=True):
    """The recent success and feedback of each agent of one capability."""

    agents: dict[str, Standing] = {}

    def observe(self, seen: Observation) -> None:
        standing = self.agents.setdefault(seen.agent_id, Standing())
        if seen.is_feedback:
            standing.liked += _RATING_STEP * ((seen.signal == "good") - standing.liked)
            return
        standing.success += _ATTEMPT_STEP * ((seen.signal == "success") - standing.success)
        standing.liked += _RATING_RECOVERY * (seen.signal == "success") * (1 - standing.liked)

    def weigh(self, targets: Mapping[str, float]) -> dict[str, float]:
        """Scores count relative to the best, so trouble that hits everyone moves nothing."""
        scores = {name: (each := self.agents.get(name, Standing())).success * each.liked for name in targets}
        par = _NEAR_ENOUGH * max(scores[name] for name, weight in targets.items() if weight)
        return {
            name: weight if scores[name] >= par else weight * max((scores[name] / par) ** _STEEPNESS, FLOOR)
            for name, weight in targets.items()
        }
