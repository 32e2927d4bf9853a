"""Reach, with its defaults."""

import threading

import httpx

from reach import get_all, submit_task
from reach_routing.rollouts.rollouts import Proposal
from reach_tasks.fleet import rolling_out
from reach_tasks.ledger import open_ledger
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


def in_bulk(capability, params, count):
    tasks = get_all(submit_task.delay_many([{"capability": capability, "params": params}] * count), timeout=120)
    assert all(task["status"] == "SUCCEEDED" for task in tasks)


def start(stack, slots=CONCURRENCY):
    apply(card(stack, "bench", ["ask"]), workflows=WORKFLOWS)
    [worker] = stack.workers("bench", concurrency=slots)
    return Running(
        worker,
        round_trip=lambda: submit_task.delay("ask", PARAMS).get(timeout=60),
        batch=lambda: [result.get(timeout=60) for result in [submit_task.delay("ask", PARAMS) for _ in range(BATCH)]],
        chain=lambda: submit_task.delay(workflow="chain", params=PARAMS).get(timeout=60),
        fan_out=lambda: submit_task.delay(workflow="fan", params={"items": ["Oslo"] * FAN_OUT}).get(timeout=60),
        in_bulk=lambda count: in_bulk("ask", PARAMS, count),
    )


def keep_busy(stack):
    """A rollout that stays in its first stage, with a worker for the candidate, and a gateway that is scraped."""
    apply(card(stack, "candidate", ["ask"]))
    stack.workers("candidate", concurrency=1)
    rolling_out.start(open_ledger(), Proposal(capability="ask", candidate="candidate", window=10**9), "bench")
    stack.gateway()
    gateway = httpx.Client(base_url=stack.gateway_url, headers={"Authorization": f"Bearer {stack.admin_token}"})
    done = threading.Event()

    def scrape():
        while not done.wait(1):
            gateway.get("/metrics").raise_for_status()

    threading.Thread(target=scrape, daemon=True).start()
    stack.cleanup.callback(lambda: print(f"The rollout is {rolling_out.status(open_ledger(), 'ask')['state']}.\n"))
    stack.cleanup.callback(done.set)
