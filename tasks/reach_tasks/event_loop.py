"""One event loop for a process's network waits, and greenlets that let plain functions wait on it.

Celery's tracer, pybreaker and the ledger are all plain blocking code. Run in a greenlet, such code gives way to the
loop wherever it calls `wait`, so a waiting attempt costs some kilobytes and no thread, and nothing is written twice.
"""

import asyncio
import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

from greenlet import getcurrent, greenlet

P = ParamSpec("P")
T = TypeVar("T")

_MOST_IDLE = 256
#: It only grows as far as callers' own slots let work in.
_threads = ThreadPoolExecutor(100_000, "blocking")
_starting = threading.Lock()


class _Runner(greenlet):
    """Runs one job after another, since a new greenlet costs a system call for its stack."""

    def __init__(self, idle: list["_Runner"]) -> None:
        super().__init__()
        self._idle = idle

    def run(self, job: Callable[[], object]) -> None:
        while True:
            job()
            del job
            if len(self._idle) >= _MOST_IDLE:
                return
            self._idle.append(self)
            job = _loop_greenlet(self).switch()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.idle: list[_Runner] = []


_this_thread = _PerThread()


def _loop_greenlet(runner: greenlet) -> greenlet:
    assert runner.parent is not None
    return runner.parent


def shared_loop() -> asyncio.AbstractEventLoop:
    """It runs on a thread of its own, from its first use."""
    with _starting:
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        loop = asyncio.new_event_loop()
    else:
        import uvloop

        loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="event loop", daemon=True)
    thread.start()
    atexit.register(_stop, loop, thread)
    return loop


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    """A uvloop callback that comes after the interpreter has shut down would crash the process."""
    if thread.is_alive():  # it is not, in a forked child
        _started_loop.cache_clear()
        loop.call_soon_threadsafe(loop.stop)
        thread.join(1)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_started_loop.cache_clear)


def is_on_loop() -> bool:
    """Whether the caller runs in one of these greenlets, where it must not block."""
    return type(getcurrent()) is _Runner


def spawn(job: Callable[[], object]) -> None:
    """From the loop's own thread: start `job` in a greenlet."""
    asyncio.get_running_loop().call_soon(_start, job)


def _start(job: Callable[[], object]) -> None:
    idle = _this_thread.idle
    (idle.pop() if idle else _Runner(idle)).switch(job)


async def run(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Await a plain function, which runs in a greenlet on the current loop. If this is cancelled, it runs on."""
    answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = copy_context()

    def job() -> None:
        try:
            result = context.run(function, *args, **kwargs)
        except BaseException as error:
            if not answer.done():
                answer.set_exception(error)
        else:
            if not answer.done():
                answer.set_result(result)

    spawn(job)
    return await answer


def wait(future: "asyncio.Future[T]") -> T:
    """In a greenlet: let the loop run until `future` is done."""
    if not future.done():
        runner = getcurrent()
        future.add_done_callback(runner.switch)
        _loop_greenlet(runner).switch()
    return future.result()


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, from a greenlet or from a thread that may block."""
    if is_on_loop():
        return wait(asyncio.get_running_loop().create_task(coroutine))
    return asyncio.run_coroutine_threadsafe(coroutine, shared_loop()).result()


def sleep(seconds: float) -> None:
    if is_on_loop():
        complete(asyncio.sleep(seconds))
    else:
        time.sleep(seconds)


def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call what blocks or computes for long, without holding up the loop."""
    if not is_on_loop():
        return function(*args, **kwargs)
    return wait(asyncio.get_running_loop().run_in_executor(_threads, partial(function, *args, **kwargs)))
