"""streaq on uvloop, with `enqueue_many`, and `then` for a chain. The producer joins a fan-out."""

import asyncio
import time
from concurrent.futures import Future
from functools import partial

from reach_tasks.event_loop import shared_loop
from tests.bench.apps.streaq import ask, think, worker
from tests.bench.peers import FAN_OUT, running_async
from tests.bench.rig import CONCURRENCY, PARAMS, ROOT, module


async def results_of(handles, poll_s):
    """`result()` opens a subscription each time, which takes far longer than the task. So this reads their keys."""
    results, ends = [], time.monotonic() + 120
    while page := [worker.results_key + each.id for each in handles[len(results) : len(results) + 100]]:
        if all(found := await worker.redis.mget(page)):
            results += [await worker.deserialize(each) for each in found]
        else:
            assert time.monotonic() < ends
            await asyncio.sleep(poll_s)
    assert all(each["s"] for each in results)
    return [each["r"] for each in results]


async def chain(length, params):
    task = ask.enqueue(params)
    for _ in range(length - 1):
        task = task.then(ask)
    return await results_of([await task], 0.001)


async def many(task, argument, count):
    handles = [task.enqueue(argument) for _ in range(count)]
    await worker.enqueue_many(handles)
    return await results_of(handles, 0.005)


async def fan_out():
    return await chain(1, await many(ask, PARAMS, FAN_OUT))


def connect(stack):
    """Its connection must be opened and closed by one task."""
    opened, done = Future(), Future()

    async def hold():
        async with worker:
            opened.set_result(None)
            await asyncio.wrap_future(done)

    held = asyncio.run_coroutine_threadsafe(hold(), shared_loop())
    stack.cleanup.callback(lambda: (done.set_result(None), held.result(30)))
    opened.result(30)


def start(stack, slots=CONCURRENCY):
    process = stack.run(module("tests.bench.apps.streaq", slots), "streaq", ROOT)
    connect(stack)
    return running_async(process, chain, partial(many, ask, PARAMS), fan_out, partial(many, think))
