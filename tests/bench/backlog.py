"""A deep backlog beside a shallow one. Each has a Redis of its own and both drain at once, so drift hits them alike."""

import os
import signal
import statistics
import time

from reach import submit_task
from reach.local.stack import eventually
from reach_tasks.ledger import keys, open_ledger
from tests.bench.rig import CONCURRENCY, PARAMS, apply, bench_stack, card, round_trip

DEEP, SHALLOW, TURNS = 100_000, 10_000, 21


class Site:
    """A stack with a `busy` agent and an `other` one."""

    def __init__(self, stack):
        self.stack, self.url, self.server = stack, os.environ["REACH_REDIS_URL"], open_ledger().server.client()
        apply(card(stack, "busy"), card(stack, "other"))
        stack.workers("other")

    def enter(self):
        self.stack.configure(redis_url=self.url)

    def fill(self, count):
        self.enter()
        for _ in range(count):
            submit_task.delay("busy", PARAMS)

    def start_draining(self):
        self.enter()
        [self.worker] = self.stack.workers("busy", concurrency=CONCURRENCY)

    def left(self):
        return self.server.zcard(keys.QUEUED + "busy")

    def others_round_trip(self):
        self.enter()
        return round_trip("other", 60)


def backlog(stack):
    deep = Site(stack)
    with bench_stack() as second:
        shallow = Site(second)
        deep.fill(DEEP)
        deep.start_draining()
        for pace, seconds in (("to an agent of 50 ms", 0.05), ("flat out", 0)):
            deep.enter()
            apply(card(stack, "busy", seconds=seconds))
            turns = [_slowdowns(deep, shallow) for _ in range(TURNS)]
            standing, draining, elsewhere = map(statistics.median, zip(*turns, strict=True))
            yield (
                f"another agent's round trip beside a backlog of {DEEP:,}, over that with none: {standing:.2f} while "
                f"it stands, {draining:.2f} while it drains {pace} ({elsewhere:.2f} on the other Redis)"
            )
        ratios = list(_rate_ratios(deep, shallow))
        yield (
            f"a backlog of {DEEP:,} drains at {statistics.mean(ratios):.2f} times the rate of {SHALLOW:,} "
            f"({min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} stretches)"
        )


def _slowdowns(deep, empty):
    deep.stack.kill(deep.worker, signal.SIGSTOP)
    quiet, standing = empty.others_round_trip(), deep.others_round_trip()
    deep.stack.kill(deep.worker, signal.SIGCONT)
    time.sleep(0.6)  # its heartbeat says that it is still there
    return standing / quiet, deep.others_round_trip() / quiet, empty.others_round_trip() / quiet


def _rate_ratios(deep, shallow):
    """One for each shallow backlog that drains while the deep one does."""
    while True:
        shallow.fill(SHALLOW)
        shallow.start_draining()
        deep_before, shallow_before = deep.left(), shallow.left()
        if not deep_before:
            return
        eventually(lambda: time.sleep(0.2) or not (deep.left() and shallow.left()), 600)
        yield (deep_before - deep.left()) / (shallow_before - shallow.left())
        if not deep.left():
            return
        shallow.worker.terminate(), shallow.worker.wait()
