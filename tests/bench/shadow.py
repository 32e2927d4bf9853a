"""Live tasks beside a shadow of 100% whose candidate hangs: `python -m tests.bench.shadow`."""

import statistics
import tempfile
import time
from pathlib import Path

from reach import submit_task
from reach.testing import Answer, Stack
from reach_routing.rollouts.rollouts import Proposal
from reach_tasks.fleet import rolling_out

ROUNDS, TASKS, AGENT_S = 6, 50, 0.02


def times():
    for _ in range(TASKS):
        began = time.perf_counter()
        submit_task.delay("x.y", {}).get(timeout=60)
        yield (time.perf_counter() - began) * 1000


def main():
    """The two take turns, so that other load on the machine falls on both."""
    alone, beside = [], []
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        stack.agent("old", "x.y", Answer({}, after_s=AGENT_S))
        new = stack.agent("new", "x.y", Answer({}, after_s=50), standby=True)
        stack.start(concurrency=8)
        submit_task.delay("x.y", {}).get(timeout=60)
        for _ in range(ROUNDS):
            alone += times()
            rolling_out.start(stack.ledger, Proposal(capability="x.y", candidate="new", shadow=100), "bench")
            beside += times()
            rolling_out.abort(stack.ledger, "x.y", "bench")
            time.sleep(1.5)
        print(len(new.calls), "copies hung")
    for measure in (statistics.median, statistics.mean):
        before, after = measure(alone), measure(beside)
        print(f"{measure.__name__}: {before:.1f} ms alone, {after:.1f} ms beside it, {after / before:.2f} times")


if __name__ == "__main__":
    main()
