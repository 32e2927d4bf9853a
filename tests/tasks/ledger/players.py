"""The test plays the workers: it reads Celery's lists as they do, and claims and finishes by hand."""

import base64
import json
import os

from reach import submit_task
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import keys
from reach_tasks.lifecycle import reading
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.nested_calls import Attempt
from reach_tasks.lifecycle.settle import settle
from reach_tasks.lifecycle.submit import read_batch, submit_many
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.worker.sweeper import Sweeper

#: What must be gone once every step has ended.
_TRANSIENT = (
    *(keys.QUEUED, keys.HELD, keys.RUNNING, keys.LINE, keys.ROTA, keys.FRONT_ROTA, keys.SET_ASIDE, keys.TENANT_STEPS),
    *(keys.RESERVED, keys.PARKED, keys.ADMITTED, keys.PARKED_AGENTS, keys.REACHED_LIMITS),
)


class Players:
    def __init__(self, stack):
        self.stack, self.ledger, self.redis = stack, stack.ledger, stack.ledger.server.client()
        self._sweeper = Sweeper(self.ledger, lambda *_: None)

    def fleet(self, *cards, **sections):
        """Each card's id is its capability. A worker is taken to be present for each."""
        defaults = {"endpoint": "http://127.0.0.1:9/", "may_call": ["*"]}
        cards = [{"agent_id": each} if isinstance(each, str) else each for each in cards]
        for card in cards:
            declared = {name: card.pop(name) for name in ("max_cost_usd", "max_tokens") if name in card}
            card |= defaults | {"capabilities": [{"name": card["agent_id"], **declared}]}
            self.redis.zadd(keys.WORKERS + card["agent_id"], {"test": 1e15})
        self.stack.apply(agents=cards, **sections)

    def submit(self, capability, tenant=None, **options):
        return submit_task.delay(capability, tenant=tenant, **options).id

    def submit_many(self, count, capability, tenant=None, **options):
        asked = [{"capability": capability, "tenant": tenant, **options}] * count
        return submit_many(self.ledger, read_batch(asked, Origin()))

    def call(self, attempt, capability, **options):
        submission = Submission.of({"capability": capability, "idempotency_key": os.urandom(4).hex(), **options})
        return Attempt(attempt.task, attempt.step).call(submission, 0)

    def take(self, agent_id, *, lent=False):
        """The next attempt that a free slot, or a lent one, would start; else None."""
        lists = keys.queue_lists(keys.queue(agent_id))[: keys.FRONT_LISTS if lent else None]
        for _ in range(500):
            if not (found := self.redis.lmpop(len(lists), *lists, direction="RIGHT")):
                return None
            task_id, step_id = json.loads(base64.b64decode(json.loads(found[1][0])["body"]))[0]
            lease = os.urandom(8).hex()
            progress, claim = self.ledger.attempts.claim(task_id, step_id, agent_id, lease, "s", "w", None)
            if claim:
                self.redis.zadd(keys.LEASES, {f"{task_id}|{step_id}": 1e15})
                attempt = Attempt(progress.task, claim.step)
                attempt.tenant, attempt.wait_ms = progress.task.head.tenant, claim.wait_ms
                return attempt
            launch(progress)
        raise AssertionError("steps are sent to the workers again and again, and none starts")

    def take_all(self, agent_id):
        return list(iter(lambda: self.take(agent_id), None))

    def finish(self, attempt, outcome=None, **usage):
        outcome = outcome or Outcome(Kind.SUCCESS, result={}, usage=usage or None)
        launch(settle(attempt.task, attempt.step, outcome, self.ledger.fleet.fresh()).progress)

    def serve(self, agent_id, count, slots=1, **usage):
        """In rounds, as calls of equal length end together. Gives the attempts in the order in which they started."""
        served = []
        while len(served) < count and (running := [each for _ in range(slots) if (each := self.take(agent_id))]):
            served += running
            for attempt in running:
                self.finish(attempt, **usage)
        return served

    def sweep(self):
        self.redis.zunionstore(keys.REACHED_LIMITS, {keys.REACHED_LIMITS: 0})
        while self._sweeper.sweep() == 0:
            pass

    def document(self, task_id):
        return reading.get_task(self.ledger, task_id)

    def ending(self, task_id):
        task = self.document(task_id)
        return task["error"]["code"] if task["error"] else task["status"]

    def in_celery(self, agent_id):
        return self.ledger.agents.queue_length(keys.queue(agent_id))

    def leftovers(self):
        self.sweep()
        return [key for prefix in _TRANSIENT for key in self.redis.keys(prefix + "*")]
