"""Seeded random graphs on a real worker, while agents fail and messages are copied, replayed and lost."""

import random
import threading
from collections import Counter

import pytest

from reach import submit_task
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.lifecycle import bulk, managing, reading
from tests.tasks.lifecycle.rig import REFUSES, STUMBLES, statuses, step

GRAPHS = 40
INNER = {"steps": [step("x"), step("y"), step("z", "x", "y")]}
SHAPES = [{}] * 4 + [{"for_each": "[1, 2, 3]"}, {"workflow": "inner"}, {"when": "false"}, {"optional": True}]
FATES = ["works"] * 6 + ["stumbles", "refuses"]


def random_graph(dice):
    steps = []
    for n in range(dice.randint(2, 10)):
        depends_on = dice.sample([each["id"] for each in steps], min(n, dice.choice([0, 1, 1, 1, 2, 3])))
        steps.append(step(f"s{n}", *depends_on, params={"fate": dice.choice(FATES)}, **dice.choice(SHAPES)))
    return steps


def foreseen(steps, mended=False):
    """Each step's final status. The steps are in order of dependency."""
    ends, blocked = {}, set()
    for each in steps:
        if "when" in each or blocked.intersection(each["depends_on"]):
            ends[each["id"]] = "SKIPPED"
        else:
            ends[each["id"]] = "FAILED" if each["params"]["fate"] == "refuses" and not mended else "SUCCEEDED"
        if ends[each["id"]] == "SKIPPED" or (ends[each["id"]] == "FAILED" and "optional" not in each):
            blocked.add(each["id"])
    return ends


class Mischief:
    """An agent that also meddles with its own queue, while its worker is busy calling it."""

    def __init__(self, dice):
        self.dice, self.lock, self.mended = dice, threading.Lock(), False
        self.done, self.seen, self.successes = Counter(), [], Counter()

    def __call__(self, call):
        with self.lock:
            self.meddle(open_ledger().server.client())
            fate = "works" if self.mended else call["params"]["fate"]
            if fate == "refuses" or (fate == "stumbles" and call["attempt"] == 1):
                return REFUSES if fate == "refuses" else STUMBLES
            self.successes[call["task_id"], call["step_id"]] += 1
            return call["step_id"]

    def meddle(self, server):
        for queue in server.keys(f"{keys.QUEUE}a*"):
            self.seen += server.lrange(queue, 0, 0)
            roll = self.dice.random()
            if roll < 0.06 and (server.rpop(queue) if roll < 0.03 else server.lpop(queue)):
                self.done["lost"] += 1
            elif roll > 0.8 and self.seen:
                server.lpush(queue, self.seen[-1] if roll > 0.9 else self.dice.choice(self.seen))
                self.done["copied"] += 1


def check_events(task_id, steps):
    needs = {each["id"]: each["depends_on"] for each in steps}
    ended, recorded = set(), Counter()
    for event in reading.events(open_ledger(), task_id):
        name = event["step_id"]
        if event["type"] == "started":
            top = name.partition("[")[0].partition("/")[0]
            inner = [f"{top}/x", f"{top}/y"] if name.endswith("/z") else []
            assert ended.issuperset(needs[top] + inner), f"{name} started before its dependencies ended"
            assert not recorded[name], f"{name} started after its result was recorded"
        if event["type"] in ("succeeded", "failed", "skipped"):
            ended.add(name)
        elif name:
            ended.discard(name)
        recorded[name] += event["type"] == "succeeded"
    assert max(recorded.values()) <= 1


@pytest.mark.parametrize("seed", [1])
def test_every_graph_ends_as_foreseen_in_order_and_with_each_result_once(stack, seed):
    graphs = [random_graph(random.Random(f"{seed} {n}")) for n in range(GRAPHS)]
    stack.agent("a", "do", mischief := Mischief(random.Random(seed)))
    stack.apply(
        workflows={"inner": INNER},
        retry_policy={"max_retries": 1, "backoff_base_ms": 10},
        circuit_breaker={"failure_threshold": 10**6},
    )
    tasks = {submit_task.delay(steps=steps).id: steps for steps in graphs}
    stack.workers("a", concurrency=3)
    failed = []
    for task_id, steps in tasks.items():
        task = stack.wait(task_id, seconds=120)
        ends = foreseen(steps)
        assert statuses(task) == ends, steps
        fails = any(ends[each["id"]] == "FAILED" and "optional" not in each for each in steps)
        assert task["status"] == ("FAILED" if fails else "SUCCEEDED"), steps
        failed += [task_id] * fails

    mischief.mended = True
    assert set(bulk.targets(open_ledger(), "retry", Filter())) == set(failed)
    for task_id in failed:
        managing.retry(open_ledger(), task_id, "the test")
    for task_id in failed:
        task = stack.wait(task_id, seconds=120)
        required = [each["id"] for each in tasks[task_id] if "optional" not in each]
        ends = foreseen(tasks[task_id], mended=True)
        assert [task["status"], *(statuses(task)[name] for name in required)] == ["SUCCEEDED", *map(ends.get, required)]

    for task_id, steps in tasks.items():
        check_events(task_id, steps)
    assert set(mischief.successes.values()) == {1}
    assert min(len(failed), mischief.done["lost"], mischief.done["copied"]) >= 3, mischief.done
