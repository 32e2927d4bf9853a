"""A Redis that is far away, goes silent, refuses writes, or is asked by a crowd."""

import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from reach import submit_task
from reach.local.listening import free_port
from reach.testing import eventually
from reach_tasks import event_loop


class Link:
    """Relays to Redis, each way after a delay."""

    def __init__(self, stack, delay_s):
        self._stack, self._delay_s, self._era, self.port = stack, delay_s, 0, free_port()
        self._server = event_loop.complete(asyncio.start_server(self._relay, "127.0.0.1", self.port))

    def go_silent(self):
        """The connections so far stay open, and carry nothing."""
        self._era += 1

    def worker(self, concurrency):
        direct = os.environ["REACH_REDIS_URL"]
        self._stack.configure(redis_url=direct.replace(f":{self._stack.redis_port}", f":{self.port}"))
        [worker] = self._stack.workers("bot", concurrency=concurrency)
        self._stack.configure(redis_url=direct)
        return worker

    def close(self):
        event_loop.shared_loop().call_soon_threadsafe(self._server.close)

    async def _relay(self, reader, writer):
        their_reader, their_writer = await asyncio.open_connection("127.0.0.1", self._stack.redis_port)
        await asyncio.gather(self._pump(reader, their_writer), self._pump(their_reader, writer), return_exceptions=True)

    async def _pump(self, reader, writer):
        era, loop, line = self._era, asyncio.get_running_loop(), asyncio.Queue()

        async def deliver():
            while (piece := await line.get())[1]:
                await asyncio.sleep(piece[0] - loop.time())
                writer.write(piece[1])
            writer.close()

        delivering = asyncio.create_task(deliver())
        while data := await reader.read(1 << 20):
            if era == self._era:
                line.put_nowait((loop.time() + self._delay_s, data))
        line.put_nowait((0, b""))
        await delivering


@pytest.fixture
def link(stack):
    link = Link(stack, 0.01)
    yield link
    link.close()


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def held_agent(stack, gate):
    bot = stack.agent("bot", "do", lambda call: gate.wait(60) and call["attempt"])
    stack.apply(retry_policy={"max_retries": 0})
    return bot


def attempts_of(handles):
    return {handle.get(timeout=60)["result"] for handle in handles}


def test_hundreds_of_lost_calls_start_again_with_redis_far_away(stack, link, gate):
    bot, handles = held_agent(stack, gate), [submit_task.delay("do") for _ in range(200)]
    doomed = link.worker(200)
    eventually(lambda: len(bot.calls) == 200)
    link.worker(200)
    stack.kill(doomed)
    eventually(lambda: len(bot.calls) == 400)
    gate.set()
    assert attempts_of(handles) == {2}


def test_connections_that_go_silent_repeat_no_call(stack, link, gate):
    bot, handles = held_agent(stack, gate), [submit_task.delay("do") for _ in range(5)]
    link.worker(5)
    eventually(lambda: len(bot.calls) == 5)
    stack.control()  # its sweeper still reaches Redis
    link.go_silent()
    time.sleep(5)  # longer than a lease
    gate.set()
    assert attempts_of(handles) == {1}


def test_a_redis_that_refuses_writes_for_a_while_repeats_no_call(stack, gate):
    bot, handles = held_agent(stack, gate), [submit_task.delay("do") for _ in range(5)]
    stack.workers("bot", concurrency=5)
    eventually(lambda: len(bot.calls) == 5)
    redis = stack.ledger.server.client()
    redis.config_set("min-replicas-to-write", 1)  # as a full disk does
    time.sleep(4.5)
    redis.config_set("min-replicas-to-write", 0)
    time.sleep(1)
    gate.set()
    assert attempts_of(handles) == {1}


def test_a_thousand_threads_are_all_served(stack, gate):
    held_agent(stack, gate)
    together = threading.Barrier(1000)

    def submit(_):
        together.wait()
        return submit_task.delay("do").id

    with ThreadPoolExecutor(1000) as threads:
        assert len(set(threads.map(submit, range(1000)))) == 1000
