"""The parent's side: a few children, started when first needed and kept for the next call."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Any, cast

from reach_routing.common.errors import ReachError
from reach_routing.common.expression_cost import BUDGET_BYTES, BUDGET_S, OverBudget
from reach_routing.common.limits import MIB
from reach_tasks.expression_process import frames

_MOST_CHILDREN = 2
#: A child times itself. This is for one that gets no CPU, or is stopped.
_PATIENCE_S = 30
_MOST_ANSWER_BYTES = 32 * MIB
_TIME, _MEMORY = f"{BUDGET_S} s", f"{BUDGET_BYTES // MIB} MB"


class _Child:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "reach_tasks.expression_process.child"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent, which may want to finish its work
        )
        self.requests, self.answers = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)
        self.is_ready = False

    def exchange(self, request: bytes) -> bytearray:
        watchdog = threading.Timer(_PATIENCE_S, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            if not self.is_ready:
                frames.receive(self.answers)
                self.is_ready = True
            frames.send(self.requests, request)
            return frames.receive(self.answers)
        finally:
            watchdog.cancel()

    def cause_of_death(self) -> Exception:
        if not self.is_ready:
            return _cannot_start(f"it ended with status {self.process.returncode}")
        timed_out = sys.platform == "win32" or self.process.returncode == -signal.SIGPROF
        return OverBudget(f"takes over {_TIME}" if timed_out else f"needs over {_MEMORY}")

    def close_pipes(self) -> None:
        self.requests.close()
        self.answers.close()


class _Pool:
    def __init__(self) -> None:
        self.slots = threading.Semaphore(_MOST_CHILDREN)
        self.children: set[_Child] = set()
        self.idle: list[_Child] = []

    def call(self, request: bytes) -> Any:
        with self.slots:
            child = self._take()
            try:
                answer = child.exchange(request)
                if len(answer) > _MOST_ANSWER_BYTES:
                    raise OverBudget(f"gives over {_MOST_ANSWER_BYTES // MIB} MB")
                value, error, retires = pickle.loads(answer)
            except BaseException as fault:  # after an interruption too, or its answer would go to the next call
                self._end(child)
                if isinstance(fault, EOFError | BrokenPipeError):
                    raise child.cause_of_death() from None
                raise
            if retires:
                self._end(child)
            else:
                self.idle.append(child)
        if error:
            raise error
        return value

    def _take(self) -> _Child:
        try:
            while (child := self.idle.pop()).process.poll() is not None:
                self._end(child)
        except IndexError:
            try:
                self.children.add(child := _Child())
            except OSError as error:
                raise _cannot_start(str(error)) from None
        return child

    def _end(self, child: _Child) -> None:
        self.children.discard(child)
        child.process.kill()
        child.process.wait()
        child.close_pipes()

    def close(self) -> None:
        for child in list(self.children):
            self._end(child)


def _cannot_start(cause: str) -> ReachError:
    return ReachError("overloaded", f"the process that works out large expressions could not start: {cause}")


def _after_fork() -> None:
    """The children stay the parent's, and must see their pipes close when it dies."""
    global _pool
    inherited, _pool = _pool, _Pool()
    for child in inherited.children:
        child.close_pipes()
        child.process.returncode = 0  # or Popen would warn that it still runs


_pool = _Pool()
atexit.register(lambda: _pool.close())
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def run(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` in a child. This is the only wait for one: it blocks the calling thread."""
    return _pool.call(pickle.dumps((function, args)))
