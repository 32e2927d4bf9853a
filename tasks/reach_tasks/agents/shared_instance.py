"""Many attempts at once on one instance: `async` tools on one event loop, and plain ones on threads."""

import asyncio
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from reach_tasks import event_loop
from reach_tasks.agents.toolbox import Wait
from reach_tasks.telemetry.logs import frames, log

#: A task that keeps the loop from a cancel for this long is blocking it.
_BLOCKED_S = 1.0
_lease = contextvars.ContextVar("lease", default="")


class SharedInstance:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._new_task)
        #: Unbounded, since the worker's slots are the limit. asyncio's own pool runs only 32 `to_thread` calls.
        self._threads = ThreadPoolExecutor(sys.maxsize, "tool")
        self._loop.set_default_executor(self._threads)
        #: The attempts that can be cancelled, with each one's task once it has started.
        self._tasks: dict[str, asyncio.Task[Any] | None] = {}
        #: The attempt that each task works for, its tool's own subtasks included.
        self._leases: WeakKeyDictionary[asyncio.Task[Any], str] = WeakKeyDictionary()

    def run_loop(self) -> None:
        asyncio.set_event_loop(self._loop)
        while True:
            with suppress(SystemExit):  # from a tool's subtask, which has failed with it
                self._loop.run_forever()

    def start(self, lease: str, job: Callable[[Wait], None], *, is_async: bool) -> None:
        def run(wait: Wait) -> None:
            contextvars.copy_context().run(self._run, lease, job, wait)

        if is_async:
            self._tasks[lease] = None
            self._loop.call_soon_threadsafe(event_loop.spawn, partial(run, self._wait_on_loop))
        else:
            self._threads.submit(run, self._wait_on_thread)

    def cancel(self, lease: str, on_taken: Callable[[], None], on_blocked: Callable[[str], None]) -> None:
        """`on_blocked` is given the lease of the attempt that holds up the loop."""
        if lease not in self._tasks:
            on_taken()
            return
        taken = threading.Event()

        def cancel() -> None:
            taken.set()
            if task := self._tasks.pop(lease, None):
                task.cancel()
            on_taken()

        self._loop.call_soon_threadsafe(cancel)
        self._threads.submit(self._watch, taken, on_blocked)

    def _watch(self, taken: threading.Event, on_blocked: Callable[[str], None]) -> None:
        """Reports a task that holds the loop for a whole interval. A loop that changes tasks is busy, not blocked."""
        running = asyncio.current_task(self._loop)
        while not taken.wait(_BLOCKED_S):
            before, running = running, asyncio.current_task(self._loop)
            if running and running is before and (blocker := self._leases.get(running)):
                on_blocked(blocker)
                return

    def _run(self, lease: str, job: Callable[[Wait], None], wait: Wait) -> None:
        _lease.set(lease)
        try:
            job(wait)
        except BaseException as error:  # as it would if the attempt had the process to itself
            log.error("a tool ended its process", **frames(error))
            os._exit(1)
        finally:
            self._tasks.pop(lease, None)

    def _wait_on_loop(self, pending: Coroutine[Any, Any, Any]) -> Any:
        task = self._loop.create_task(pending)
        if _lease.get() in self._tasks:
            self._tasks[_lease.get()] = task
        else:
            task.cancel()
        return event_loop.wait(task)

    def _wait_on_thread(self, pending: Coroutine[Any, Any, Any]) -> Any:
        """For a plain function that gives an awaitable, as many decorators do."""
        self._tasks[_lease.get()] = None
        return asyncio.run_coroutine_threadsafe(event_loop.run(self._wait_on_loop, pending), self._loop).result()

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        task = asyncio.Task(coroutine, loop=loop, **options)
        self._leases[task] = _lease.get()
        return task
