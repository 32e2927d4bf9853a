"""Runs one call at a time within the budget, until its parent closes the pipe or dies."""

import faulthandler
import pickle
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from reach_routing.common.errors import ReachError
from reach_routing.common.expression_cost import BUDGET_BYTES, BUDGET_S
from reach_routing.common.expressions import warm_up
from reach_tasks.expression_process import frames

#: After a call this long the process is replaced, which gives its memory back.
_RETIRE_AFTER_S = 0.2


def _limit_memory() -> None:
    """Only Linux enforces it. Elsewhere the time limit is all that bounds memory."""
    if sys.platform == "linux":
        import resource

        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # it inherited a lower limit
            resource.setrlimit(resource.RLIMIT_AS, (in_use + BUDGET_BYTES,) * 2)


def _die_after(seconds: float) -> None:
    """0 cancels. Neither way needs the interpreter, which CEL holds."""
    if sys.platform != "win32":
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # CPU time, so that a busy machine fails no expression
    elif seconds:
        faulthandler.dump_traceback_later(2 * seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _answer(request: bytearray) -> bytes:
    """Any other exception, such as MemoryError, ends the process."""
    began, value, error = time.process_time(), None, None
    function, args = pickle.loads(request)
    try:
        value = function(*args)
    except (ReachError, ValueError) as raised:
        error = raised
    retires = time.process_time() - began > _RETIRE_AFTER_S
    try:
        return pickle.dumps((value, error, retires))
    except (TypeError, pickle.PicklingError):
        return pickle.dumps((None, ReachError("expression_failed", "an expression's value is not JSON"), retires))


def main() -> None:
    warm_up()
    _limit_memory()
    with open(0, "rb", 0) as requests, open(1, "wb", 0) as answers, suppress(EOFError):
        frames.send(answers, b"")
        while True:
            request = frames.receive(requests)
            _die_after(BUDGET_S)
            answer = _answer(request)
            _die_after(0)
            frames.send(answers, answer)


if __name__ == "__main__":
    main()
