import os

import pytest

from reach import submit_task
from reach.testing import Stack
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks.ledger import keys
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.settle import settle
from reach_tasks.worker.sweeper import Sweeper
from tests.tasks.ledger.players import Players


class ByHand:
    """A Redis with no worker and no sweeper, so that a test sees the ledger between any two scripts."""

    def __init__(self, stack):
        self.stack, self.ledger = stack, stack.ledger
        self.redis = self.ledger.server.client()

    def submit(self, *steps, **options):
        what = {"steps": list(steps)} if steps else {"capability": "do"}
        return submit_task.delay(**what, **options).id

    def claim(self, task_id, step_id="main", agent_id="bot"):
        """The task and the running step, or None."""
        progress, claim = self.ledger.attempts.claim(task_id, step_id, agent_id, os.urandom(8).hex(), "s", "w", None)
        return claim and (progress.task, claim.step)

    def finish(self, attempt, result=None, kind=Kind.SUCCESS, **more):
        progress = settle(*attempt, Outcome(kind, result=result, **more), self.ledger.fleet.fresh()).progress
        launch(progress)
        return progress

    def sweep(self):
        """Until nothing more is due at once."""
        sweeper = Sweeper(self.ledger, lambda *_: None)
        self.redis.delete(keys.SWEEPER)
        while sweeper.sweep() == 0:
            pass

    def steps(self, task_id):
        return {step.id: step for step in self.ledger.tasks.with_steps(task_id, None)[1]}

    def bytes_of(self, task_id):
        return sum(len(text) for key in (keys.TASK, keys.BLOBS) for text in self.redis.hvals(key + task_id))


@pytest.fixture(scope="module")
def idle_stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("reach")) as stack:
        stack.agent("bot", ["do"], may_call=["help"])
        stack.agent("helper", ["help"])
        stack.apply(workflows={"pair": {"chain": [{"id": "a", "capability": "do"}, {"id": "b", "capability": "do"}]}})
        yield stack


@pytest.fixture
def by_hand(idle_stack):
    return ByHand(idle_stack)


@pytest.fixture
def play(stack):
    return Players(stack)
