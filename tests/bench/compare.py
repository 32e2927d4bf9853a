"""Reach beside its peers, in one run, on the same agent and the same Redis."""

import statistics
import time
from contextlib import ExitStack
from importlib import import_module

from reach_tasks.ledger import open_ledger
from tests.bench.peers import BATCH
from tests.bench.rig import bench_stack, cpu_s, machine, median_ms, memory_mb, redis_bytes, timed_ms

#: Each with how often it runs in one round.
SCENARIOS = {
    "round_trip": ("round trip", 100),
    "batch": ("batch of 1,000", 1),
    "chain": ("chain of 10", 20),
    "fan_out": ("fan-out of 100", 4),
}
SYSTEMS = {
    "Reach": ("reach",),
    "Celery, prefork": ("celery", "prefork"),
    "Celery, threads": ("celery", "threads"),
    "Dramatiq": ("dramatiq",),
    "taskiq": ("taskiq",),
    "streaq": ("streaq",),
    "DBOS": ("dbos",),
    "Temporal": ("temporal",),
}
COSTS = ["requests to Redis", "Redis CPU, µs", "worker CPU, µs", "producer CPU, µs", "bytes kept", "worker memory, MB"]
TOGETHER = ["Reach", "Celery, prefork", "Celery, threads"]


def compare(peers, busy, rounds, chart):
    """Reach and Celery take turns within each round. The others poll while idle, so each runs alone."""
    medians = {}
    with bench_stack() as stack:
        print(f"{machine()}; AOF on, synced every second\n")
        for names in [TOGETHER, *([name] for name in peers)]:
            with ExitStack() as stack.cleanup:
                running = {name: _start(stack, name) for name in names}
                if busy and names is TOGETHER:
                    import_module("tests.bench.peers.reach").keep_busy(stack)
                medians |= _rounds(running, rounds if names is TOGETHER else 2, 1 if names is TOGETHER else 4)
                if names is TOGETHER:
                    costs = {name: costs_of(stack, each, each.batch, BATCH)[1:] for name, each in running.items()}
    _print(medians, costs)
    if chart:
        import_module("tests.bench.chart").draw(medians, chart)


def _start(stack, name):
    peer, *options = SYSTEMS[name]
    running = import_module(f"tests.bench.peers.{peer}").start(stack, *options)
    stack.cleanup.callback(stack.kill, running.worker)
    for warm_up in (running.round_trip, running.chain, running.fan_out):
        warm_up()
    return running


def _rounds(running, rounds, fewer):
    medians = {name: {scenario: [] for scenario in SCENARIOS} for name in running}
    for _ in range(rounds):
        for scenario, (_, times) in SCENARIOS.items():
            for name, system in running.items():
                medians[name][scenario].append(median_ms(getattr(system, scenario), max(times // fewer, 1)))
    return medians


def costs_of(stack, system, run, tasks):
    """The run's time in ms, and then its `COSTS`."""

    def read():
        reads = open_ledger().server.client().info("stats")["total_reads_processed"]
        return [reads, cpu_s(stack.redis) * 1e6, cpu_s(system.worker) * 1e6, time.process_time() * 1e6, redis_bytes()]

    before = read()
    ms = timed_ms(run)
    return [
        ms,
        *((after - first) / tasks for first, after in zip(before, read(), strict=True)),
        memory_mb(system.worker),
    ]


def table(title, columns, rows):
    lines = [[title, *columns], ["---"] * (len(columns) + 1), *([name, *cells] for name, cells in rows.items())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _print(medians, costs):
    print(f"| ms: median (fastest to slowest round) | {' | '.join(title for title, _ in SCENARIOS.values())} |")
    print("|---" * 5 + "|")
    for name, times in medians.items():
        cells = [
            f"{figure(statistics.median(each))} ({figure(min(each))} to {figure(max(each))})" for each in times.values()
        ]
        print(f"| {name} | {' | '.join(cells)} |")

    def ratio(scenario, others):
        return statistics.median(medians["Reach"][scenario]) / min(
            statistics.median(medians[name][scenario]) for name in others
        )

    rivals = {"the faster Celery": TOGETHER[1:]} | {name: [name] for name in medians if name not in TOGETHER}
    for title, others in rivals.items():
        print(f"| Reach over {title} | {' | '.join(f'{ratio(scenario, others):.2f}' for scenario in SCENARIOS)} |")
    print("\n" + table("per task of a batch", COSTS, {name: map(figure, each) for name, each in costs.items()}))


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 5 else f"{number:.2f}"
