"""Learning from attempts and feedback. Scripts list observations, and the sweeper folds them into lessons."""

import json
import time
from functools import lru_cache

from reach_routing.model.observations import Observation
from reach_routing.rollouts.judge import Evidence
from reach_routing.rollouts.rollouts import Rollout
from reach_routing.selection.adaptive import Standings
from reach_tasks.ledger import keys, registry, store
from reach_tasks.ledger.scripts import Script

_learn = Script("learn")
_PAGE = 2000


def evidence(rollout: Rollout) -> Evidence:
    return Evidence.model_validate_json(_lesson(f"rollout {rollout.id}"))


def standings(capability: str) -> Standings:
    """As they were within the last second."""
    return _standings(capability, int(time.monotonic()))


@lru_cache(maxsize=1024)
def _standings(capability: str, second: int) -> Standings:
    return Standings.model_validate_json(_lesson(f"route {capability}"))


def _lesson(subject: str) -> bytes:
    return store.exchange(("HGET", keys.LESSONS, subject))[0] or b"{}"


def learn() -> None:
    seen, texts = store.exchange(("HGET", keys.LESSONS, "seen"), ("LRANGE", keys.OBSERVATIONS, 0, _PAGE - 1))
    catalog, stored = registry.fresh_and_stored()
    trials: dict[str, Evidence] = {}
    routes: dict[str, Standings] = {}
    for observation in (Observation(*json.loads(text)) for text in texts):
        rollout = stored.rollouts.get(observation.capability)
        if rollout and rollout.is_running and observation.trial and observation.trial[0] == rollout.id:
            subject = f"rollout {rollout.id}"
            trials[subject] = trials.get(subject) or evidence(rollout)
            trials[subject].observe(observation, rollout)
        if observation.capability in catalog.adaptive:
            subject = f"route {observation.capability}"
            routes[subject] = routes.get(subject) or Standings.model_validate_json(_lesson(subject))
            routes[subject].observe(observation)
    learnt = {subject: lesson.model_dump_json() for subject, lesson in (trials | routes).items()}
    _learn(seen=int(seen or 0), count=len(texts), lessons=learnt)
