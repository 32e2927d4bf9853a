"""Learning from attempts and feedback. Scripts list observations, and the sweeper folds them into lessons."""

import time
from functools import lru_cache

from reach_routing.rollouts.evidence import Evidence
from reach_routing.rollouts.rollouts import Rollout
from reach_routing.selection.adaptive import Standings
from reach_tasks.ledger import Ledger


def evidence(ledger: Ledger, rollout: Rollout) -> Evidence:
    return Evidence.model_validate_json(ledger.learning.lesson(f"rollout {rollout.id}"))


def standings(ledger: Ledger, capability: str) -> Standings:
    """As they were within the last second."""
    return _standings(ledger, capability, int(time.monotonic()))


@lru_cache(maxsize=1024)
def _standings(ledger: Ledger, capability: str, second: int) -> Standings:
    return Standings.model_validate_json(ledger.learning.lesson(f"route {capability}"))


def learn(ledger: Ledger) -> None:
    seen, observations = ledger.learning.observations()
    catalog, stored = ledger.fleet.fresh_and_stored()
    trials: dict[str, Evidence] = {}
    routes: dict[str, Standings] = {}
    for observation in observations:
        rollout = stored.rollouts.get(observation.capability)
        if rollout and rollout.is_running and observation.trial and observation.trial[0] == rollout.id:
            subject = f"rollout {rollout.id}"
            trials[subject] = trials.get(subject) or evidence(ledger, rollout)
            trials[subject].observe(observation, rollout)
        if observation.capability in catalog.adaptive:
            subject = f"route {observation.capability}"
            routes[subject] = routes.get(subject) or Standings.model_validate_json(ledger.learning.lesson(subject))
            routes[subject].observe(observation)
    learnt = {subject: lesson.model_dump_json() for subject, lesson in (trials | routes).items()}
    ledger.learning.learn(seen, len(observations), learnt)
