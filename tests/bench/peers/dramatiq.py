"""Dramatiq with its Redis broker and result backend. The producer joins a fan-out, as `group.get_results` does."""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from tests.bench.peers import BATCH, CHAIN, FAN_OUT, Running, call_agent
from tests.bench.rig import CONCURRENCY, PARAMS, ROOT, module

broker = RedisBroker(url=os.environ["REACH_REDIS_URL"])
broker.add_middleware(Results(backend=RedisBackend(url=os.environ["REACH_REDIS_URL"])))
dramatiq.set_broker(broker)
WAIT = {"block": True, "timeout": 60_000}


@dramatiq.actor(store_results=True)
def ask(params):
    return call_agent(params)


def fan_out():
    results = list(dramatiq.group([ask.message(PARAMS) for _ in range(FAN_OUT)]).run().get_results(**WAIT))
    return ask.send(results).get_result(**WAIT)


def start(stack):
    return Running(
        stack.run(module("dramatiq", __name__, "--processes", 1, "--threads", CONCURRENCY), "dramatiq", ROOT),
        round_trip=lambda: ask.send(PARAMS).get_result(**WAIT),
        batch=lambda: [message.get_result(**WAIT) for message in [ask.send(PARAMS) for _ in range(BATCH)]],
        chain=lambda: (
            dramatiq.pipeline([ask.message(PARAMS), *(ask.message() for _ in range(CHAIN - 1))])
            .run()
            .get_result(**WAIT)
        ),
        fan_out=fan_out,
    )
