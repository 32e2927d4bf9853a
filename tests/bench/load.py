"""Thousands of calls at once, beside the async task queues. Each measurement yields lines to print."""

import statistics
import threading
import time
from contextlib import contextmanager
from importlib import import_module

import httpx

from reach import get_all, submit_task
from tests.bench.compare import COSTS, costs_of, figure, table
from tests.bench.peers.reach import in_bulk
from tests.bench.rig import ROOT, apply, card, memory_mb, timed_ms

QUICK_CALLS, QUICK_SLOTS = 3000, 64
SLOW_CALLS, SLOW_S = 2000, 5
IN_FLIGHT, IN_FLIGHT_S = 10_000, 30


def _peers(stack, options, slots):
    names = ["taskiq", *(name for name in options.peers if name == "streaq")]
    return {name: import_module(f"tests.bench.peers.{name}").start(stack, slots) for name in names}


@contextmanager
def _memory_samples(process):
    samples, done = [memory_mb(process)], threading.Event()

    def sample():
        while not done.wait(1):
            samples.append(memory_mb(process))

    (thread := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def batch(stack, options):
    """From the first submission to the last result. The systems take turns within each round."""
    systems = {"Reach": import_module("tests.bench.peers.reach").start(stack, QUICK_SLOTS)}
    systems |= _peers(stack, options, QUICK_SLOTS)
    for system in systems.values():
        system.in_bulk(500)
    yield f"Reach's worker is process {systems['Reach'].worker.pid}, and Redis {stack.redis.pid}.\n"
    rounds = {name: [] for name in systems}
    for _ in range(options.rounds):
        for name, system in systems.items():
            rounds[name].append(costs_of(stack, system, lambda each=system: each.in_bulk(QUICK_CALLS), QUICK_CALLS))
    medians = {name: [statistics.median(each) for each in zip(*runs, strict=True)] for name, runs in rounds.items()}
    title = f"a batch of {QUICK_CALLS:,} on {QUICK_SLOTS} slots; CPU and bytes per task"
    yield table(title, ["ms", *COSTS], {name: map(figure, each) for name, each in medians.items()})
    for name in list(systems)[1:]:
        ratios = [ours[0] / theirs[0] for ours, theirs in zip(rounds["Reach"], rounds[name], strict=True)]
        yield f"\nReach over {name}: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def async_calls(stack, options):
    """An `async` function that sleeps, in one worker. Memory is the most that all its processes took together."""
    worker = stack.python_agent("tests.bench.apps.reach:Thinker", SLOW_CALLS, ROOT)
    systems = {"Reach": (worker, lambda count, seconds: in_bulk("think", {"seconds": seconds}, count))}
    systems |= {name: (each.worker, each.think) for name, each in _peers(stack, options, SLOW_CALLS).items()}
    found = {}
    for name, (process, think) in systems.items():
        think(10, 0)
        with _memory_samples(process) as samples:
            seconds = timed_ms(lambda run=think: run(SLOW_CALLS, SLOW_S)) / 1000
        found[name] = seconds, max(samples)
    rows = {name: [f"{seconds:.2f}", f"{memory:.0f}"] for name, (seconds, memory) in found.items()}
    for name in list(found)[1:]:
        rows[f"Reach over {name}"] = [f"{a / b:.2f}" for a, b in zip(found["Reach"], found[name], strict=True)]
    yield table(f"{SLOW_CALLS:,} async calls of {SLOW_S} s", ["s", "MB"], rows)


def in_flight(stack, options):
    """Lost and repeated calls are counted by the agent."""
    apply(card(stack, "slow", seconds=IN_FLIGHT_S))
    [worker] = stack.workers("slow", concurrency=IN_FLIGHT)
    began = time.perf_counter()
    with _memory_samples(worker) as samples:
        tasks = get_all(submit_task.delay_many([{"capability": "slow"}] * IN_FLIGHT), timeout=10 * IN_FLIGHT_S)
    seconds, tally = time.perf_counter() - began, httpx.post(f"{stack.agent_url}/tally", trust_env=False).json()
    failed = sum(task["status"] != "SUCCEEDED" for task in tasks)
    yield (
        f"{IN_FLIGHT:,} calls of {IN_FLIGHT_S} s to an HTTP agent, on one worker: {seconds:.1f} s, "
        f"{tally['most_at_once']:,} at once, {IN_FLIGHT - tally['different']} lost, {failed} failed, "
        f"{tally['calls'] - tally['different']} repeated, {max(samples):.0f} MB"
    )
