"""A busy worker holds its threads to one core, and a quiet one does not."""

import os
import sys

import pytest

from reach import submit_task
from reach.testing import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


@pytest.mark.parametrize("huddles", [True, False])
def test_a_burst_gathers_the_threads_until_it_is_over(stack, huddles):
    everywhere, seen = len(os.sched_getaffinity(0)), set()
    stack.configure(huddle=huddles)
    stack.agent("a", "x", lambda call: seen.add(len(os.sched_getaffinity(worker.pid))))
    [worker] = stack.start()
    submit_task.delay(steps=[{"id": f"s{n}", "capability": "x"} for n in range(200)]).get(timeout=60)
    assert (1 in seen) == huddles
    threads = [int(each) for each in os.listdir(f"/proc/{worker.pid}/task")]  # noqa: PTH208
    eventually(lambda: all(len(os.sched_getaffinity(each)) == everywhere for each in threads))
