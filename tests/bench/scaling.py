"""More workers on one agent's queue, and then fewer."""

import time
from collections import Counter

from reach import submit_task
from reach.local.fakes import Answer
from reach.local.stack import eventually
from tests.bench.rig import CONCURRENCY, PARAMS, apply, card

AGENT_S, ROUNDS = 0.2, 50


def scaling(stack):
    def rate(workers, rounds):
        """Every slot gets the same number of calls, so each batch should take as long as the others."""
        began = time.perf_counter()
        results = [submit_task.delay("slow", PARAMS) for _ in range(rounds * CONCURRENCY * workers)]
        for result in results:
            result.get(timeout=120)
        return len(results) / (time.perf_counter() - began)

    apply(card(stack, "slow", seconds=AGENT_S))
    started, rates = [], {}
    for workers in (1, 2, 4):
        started.extend(stack.workers(*["slow"] * (workers - len(started)), concurrency=CONCURRENCY))
        eventually(lambda: all("worker ready" in stack.log_of(each) for each in started))
        rate(workers, 5)  # a worker's first calls are slow, which would flatter the ratios
        rates[workers] = rate(workers, ROUNDS)
    shares = [f"{n} give {rates[n]:.0f} ({rates[n] / n / rates[1]:.2f} of linear)" for n in (2, 4)]
    yield f"an agent of 200 ms: 1 worker of {CONCURRENCY} slots gives {rates[1]:.0f} tasks/s, {', '.join(shares)}"

    counted = stack.agent("counted", "counted", Answer({}, after_s=AGENT_S))
    stack.apply()
    leaving = stack.workers(*["counted"] * 4, concurrency=CONCURRENCY)[1:]
    task_ids = [submit_task.delay("counted", PARAMS).id for _ in range(1500)]
    for worker in leaving:
        enough = len(counted.calls) + 100
        eventually(lambda enough=enough: len(counted.calls) >= enough)
        worker.terminate()
    lost = sum(stack.wait(task_id, seconds=120)["status"] != "SUCCEEDED" for task_id in task_ids)
    repeated = sum(calls - 1 for calls in Counter(call["task_id"] for call in counted.calls).values())
    yield f"from 4 workers to 1 by SIGTERM, under {len(task_ids):,} tasks: {lost} lost and {repeated} repeated"
