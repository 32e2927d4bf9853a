import subprocess
import sys

import pytest

ENDS_SLOWLY_WITH_A_TIMER_SET = """
import asyncio, ctypes, sys
from reach_tasks import event_loop

async def set_timer():
    event_loop.spawn(lambda: event_loop.sleep(0.2))

event_loop.complete(set_timer())
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, 400_000, None)  # runs after Python has shut down
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it calls glibc")
def test_a_program_that_used_the_loop_exits_cleanly():
    ended = subprocess.run([sys.executable, "-c", ENDS_SLOWLY_WITH_A_TIMER_SET], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")
