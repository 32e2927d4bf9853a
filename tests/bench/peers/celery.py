"""Bare Celery as a Flower user has it: its Redis result backend, and task events on."""

import os

from celery import Celery, chain, chord

from tests.bench.peers import BATCH, CHAIN, FAN_OUT, Running, call_agent
from tests.bench.rig import CONCURRENCY, PARAMS, ROOT, module

app = Celery("bare", broker=os.environ["REACH_REDIS_URL"], backend=os.environ["REACH_REDIS_URL"], set_as_current=False)
app.conf.worker_send_task_events = True


@app.task(name="ask", shared=False)
def ask(params):
    return call_agent(params)


def start(stack, pool, slots=CONCURRENCY):
    options = ["-P", pool, "-c", slots, "-Q", pool, "-n", f"{pool}@bench", "--without-gossip", "--without-mingle"]
    worker = stack.run(module("celery", "-A", __name__, "worker", *options), pool, ROOT)

    def link(*args):
        return ask.s(*args).set(queue=pool)

    def send():
        return ask.apply_async((PARAMS,), queue=pool)

    return Running(
        worker,
        round_trip=lambda: send().get(timeout=60),
        batch=lambda: [result.get(timeout=60) for result in [send() for _ in range(BATCH)]],
        chain=lambda: chain(link(PARAMS), *(link() for _ in range(CHAIN - 1)))().get(timeout=60),
        fan_out=lambda: chord(link(PARAMS) for _ in range(FAN_OUT))(link()).get(timeout=60),
    )
