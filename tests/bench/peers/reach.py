"""Reach, with its defaults."""

from reach import submit_task
from tests.bench.peers import BATCH, CHAIN, FAN_OUT, Running
from tests.bench.rig import CONCURRENCY, PARAMS, apply, card

WORKFLOWS = {
    "chain": {"chain": [{"id": f"hop{n}", "capability": "ask"} for n in range(CHAIN)]},
    "fan": {
        "steps": [
            {"id": "each", "capability": "ask", "for_each": "params.items", "inputs": {"city": "item"}},
            {"id": "join", "capability": "ask", "depends_on": ["each"], "inputs": {"all": "steps.each"}},
        ]
    },
}


def start(stack):
    apply(card(stack, "bench", ["ask"]), workflows=WORKFLOWS)
    [worker] = stack.workers("bench", concurrency=CONCURRENCY)
    return Running(
        worker,
        round_trip=lambda: submit_task.delay("ask", PARAMS).get(timeout=60),
        batch=lambda: [result.get(timeout=60) for result in [submit_task.delay("ask", PARAMS) for _ in range(BATCH)]],
        chain=lambda: submit_task.delay(workflow="chain", params=PARAMS).get(timeout=60),
        fan_out=lambda: submit_task.delay(workflow="fan", params={"items": ["Oslo"] * FAN_OUT}).get(timeout=60),
    )
