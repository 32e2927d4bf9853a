"""taskiq with its Redis Stream broker and result backend, on uvloop. The producer drives chains and fan-outs."""

from functools import partial

from reach_tasks.event_loop import complete
from tests.bench.apps.taskiq import ask, broker, think
from tests.bench.peers import FAN_OUT, in_lanes, running_async
from tests.bench.rig import CONCURRENCY, PARAMS, ROOT, module

#: It polls for a result, by default five times a second.
POLL_S, POLL_IN_A_BATCH_S = 0.001, 0.01


async def result_of(handle, poll_s):
    return (await handle.wait_result(poll_s, timeout=120)).raise_for_error().return_value


async def chain(length, params):
    for _ in range(length):
        params = await result_of(await ask.kiq(params), POLL_S)
    return params


async def many(task, argument, count, poll_s=POLL_IN_A_BATCH_S):
    handles = await in_lanes(task.kiq, [argument] * count)
    await result_of(handles[-1], poll_s)  # polling for each would slow the worker
    return await in_lanes(lambda handle: result_of(handle, poll_s), handles)


async def fan_out():
    return await chain(1, await many(ask, PARAMS, FAN_OUT, POLL_S))


def start(stack, slots=CONCURRENCY):
    options = ["--workers", 1, "--max-async-tasks", slots, "--max-prefetch", slots, "--log-level", "WARNING"]
    worker = stack.run(module("taskiq", "worker", "tests.bench.apps.taskiq:broker", *options), "taskiq", ROOT)
    complete(broker.startup())
    stack.cleanup.callback(lambda: complete(broker.shutdown()))
    return running_async(worker, chain, partial(many, ask, PARAMS), fan_out, partial(many, think))
