"""A backlog at a provider that answers 429 above its limit, for each common kind of limiter."""

import itertools
import threading
import time

from reach import submit_task
from reach.local.fakes import Answer
from tests.bench.rig import PARAMS

TASKS, CALLS_A_SECOND = 300, 5


class Provider:
    """A token bucket that holds a second's calls, or else a count that starts again each second."""

    def __init__(self, limiter, retry_after, call_s):
        self.limiter, self.call_s = limiter, call_s
        self.headers = {"Retry-After": "1"} if retry_after else {}
        self.allowance, self.counted_at, self.refused = CALLS_A_SECOND, time.time(), 0
        self.lock = threading.Lock()

    def __call__(self, call):
        with self.lock:
            now = time.time()
            seconds = now - self.counted_at if self.limiter == "bucket" else int(now) - int(self.counted_at)
            self.allowance, self.counted_at = min(self.allowance + seconds * CALLS_A_SECOND, CALLS_A_SECOND), now
            if self.allowance < 1:
                self.refused += 1
                return Answer(status=429, headers=self.headers)
            self.allowance -= 1
        return Answer({}, after_s=self.call_s)


def throttling(stack):
    """All side by side, since they mostly wait."""
    providers, pools = {}, {16: [], 64: []}
    for limiter, retry_after, call_s, slots in itertools.product(("bucket", "window"), (True, False), (0, 1), pools):
        name = f"{limiter}-{'with' if retry_after else 'no'}-retry-after-{call_s}s-{slots}-slots"
        providers[name] = Provider(limiter, retry_after, call_s)
        stack.agent(name, name, providers[name])
        pools[slots].append(name)
    stack.apply()
    for slots, names in pools.items():
        stack.workers(*names, concurrency=slots)
    task_ids = {name: [submit_task.delay(name, PARAMS).id for _ in range(TASKS)] for name in providers}
    for name, provider in providers.items():
        tasks = [stack.wait(task_id, seconds=180) for task_id in task_ids[name]]
        succeeded = sum(task["status"] == "SUCCEEDED" for task in tasks)
        seconds = (max(task["ended_at"] for task in tasks) - tasks[0]["created_at"]) / 1000
        yield f"{name}: {succeeded} of {TASKS} succeeded in {seconds:.1f} s, with {provider.refused} answers of 429"
