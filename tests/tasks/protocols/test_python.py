"""The processes of a Python agent."""

from contextlib import suppress

import psutil

from reach import submit_task
from reach.testing import eventually

STUCK = """
import ctypes, subprocess
from reach import Agent, tool

class Stuck(Agent):
    name = "stuck"

    @tool
    def hog(self) -> int:
        subprocess.Popen(["sleep", "120"])
        return ctypes.PyDLL(None).system(b"touch hogging; sleep 120")  # holds the interpreter throughout
"""


def test_a_tool_stuck_in_c_dies_with_its_worker_and_so_does_what_it_started(stack):
    (stack.folder / "stuck.py").write_text(STUCK)
    worker = stack.python_agent("stuck:Stuck", concurrency=1, cwd=stack.folder)
    submit_task.delay("hog")
    eventually((stack.folder / "hogging").exists)
    started = psutil.Process(worker.pid).children(recursive=True)

    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    try:
        worker.kill()
        eventually(lambda: not any(map(is_alive, started)))
    finally:
        for process in filter(is_alive, started):
            process.kill()
