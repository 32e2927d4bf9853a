"""A busy pool keeps its threads on one core.

Only one thread runs Python at a time, and each system call offers the turn to another. Between cores that costs a
wake-up and a cold cache, some thirty times an attempt. On one core the running thread mostly just goes on.
"""

import ctypes
import os
import threading
import time
from contextlib import suppress

_LOOK_S = 0.25
#: The share of a core below which the threads are let go. Held to a core, a quiet pool could only wait longer for it.
_BUSY = 0.3
#: With more than this share they stay where they are. With less, another busy process may have half of that core.
_UNHINDERED = 0.6


class Huddle:
    """Linux only. Not for a pool that starts processes or computes in C, which would be held to that core too."""

    def __init__(self) -> None:
        self._any_message, self._any_burst = threading.Event(), False

    def start(self) -> None:
        threading.Thread(target=self._run, name="huddle", daemon=True).start()

    def note(self, messages: int) -> None:
        """Several messages in one read are a burst, which might be over before the pool was seen to be busy."""
        self._any_burst |= messages > 1
        if not self._any_message.is_set():
            self._any_message.set()

    def _run(self) -> None:
        """This thread stays free, and the kernel wakes it on an idle core if there is one.

        The others move there when they may be hindered, so two busy workers do not share a core for long.
        """
        this_core = ctypes.PyDLL(None).sched_getcpu
        held_to: set[int] | None = None
        share = 0.0
        while held_to or self._any_message.wait():
            if held_to and share > _UNHINDERED:
                wanted: set[int] | None = held_to
            else:
                wanted = {this_core()} if share > _BUSY or self._any_burst else None
            self._any_burst = False
            self._any_message.clear()
            if wanted != held_to:
                _keep_other_threads_to(wanted or os.sched_getaffinity(0))
            before = time.process_time()
            time.sleep(_LOOK_S)
            held_to, share = wanted, (time.process_time() - before) / _LOOK_S


def _keep_other_threads_to(cores: set[int]) -> None:
    for thread in set(map(int, os.listdir("/proc/self/task"))) - {threading.get_native_id()}:  # noqa: PTH208
        with suppress(OSError):  # the thread has ended, or a sandbox forbids this
            os.sched_setaffinity(thread, cores)
