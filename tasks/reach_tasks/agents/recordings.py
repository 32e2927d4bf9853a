"""Which checkpoint the current code runs inside, on whatever thread.

A replay skips a checkpoint's function, so its chunks, calls and inner checkpoints must be known as its own. asyncio
passes context variables on, and Python's threads do not. So from the first checkpoint on, `Thread.start` and
`ThreadPoolExecutor.submit` are wrapped to pass on this one value.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from reach_tasks.agents.chunks import Chunk


@dataclass(eq=False)
class Recording:
    """What a checkpoint's function has done so far."""

    name: str
    journal: object
    outer: "Recording | None"
    chunks: list[Chunk] = field(default_factory=list)
    #: The idempotency keys of its nested calls.
    calls: list[str] = field(default_factory=list)
    has_inner: bool = False
    #: The function hit a wait. Even if it caught `Suspended`, its return value must not be stored.
    is_cut_short: bool = False


_current = ContextVar[Recording | None]("recording")
#: The checkpoint in which each thread started. It counts only while it runs, since a pool may reuse the thread.
_started_inside = WeakKeyDictionary[threading.Thread, Recording]()
_running: set[Recording] = set()


def current() -> Recording | None:
    inherited = _started_inside.get(threading.current_thread())
    return _current.get(inherited if inherited in _running else None)


@contextmanager
def pinned(recording: Recording | None) -> Iterator[None]:
    """Makes `recording` current in this context, overriding whatever the thread inherited."""
    token = _current.set(recording)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def running(recording: Recording) -> Iterator[None]:
    _follow_threads()
    _running.add(recording)
    try:
        with pinned(recording):
            yield
    finally:
        _running.discard(recording)


@cache
def _follow_threads() -> None:
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_inside(thread: threading.Thread) -> None:
        if recording := current():
            _started_inside[thread] = recording
        start(thread)

    def submit_inside(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return submit(pool, _run_pinned, current(), job, args, kwargs)

    setattr(threading.Thread, "start", start_inside)  # noqa: B010
    setattr(ThreadPoolExecutor, "submit", submit_inside)  # noqa: B010


def _run_pinned(recording: Recording | None, job: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with pinned(recording):
        return job(*args, **kwargs)
