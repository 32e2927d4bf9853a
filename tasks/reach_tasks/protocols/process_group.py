"""A worker's child process, in a process group that ends with the worker, even after `kill -9`."""

import os
import signal
import subprocess
from contextlib import suppress
from typing import Any

#: Leads the group, and ends it once the worker's end of a pipe closes. A thread in the child could not be relied on
#: for this, since the child may be anyone's program, or a tool that holds the interpreter.
_GUARD = "trap '' HUP INT TERM; read -r _; sleep $0; kill -s TERM 0; sleep $0; kill -s KILL 0"


class ProcessGroup:
    """When it is closed, its processes have `grace_s` to leave before SIGTERM, and as long again before SIGKILL."""

    def __init__(self, command: list[str], *, grace_s: float = 0, **options: Any) -> None:
        """`options` are Popen's. Raises `OSError` if the command cannot be run."""
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(grace_s)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
            env={"PATH": os.environ.get("PATH", os.defpath)},
        )
        try:
            self.child: subprocess.Popen[bytes] = subprocess.Popen(command, process_group=self._guard.pid, **options)
        except OSError:
            self.kill()
            self._guard.communicate()
            raise

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self._guard.pid, signal.SIGKILL)

    def close(self) -> None:
        assert self._guard.stdin
        self._guard.stdin.close()

    def wait(self) -> None:
        """Blocks until the group has ended, after `kill` or `close`."""
        self.close()
        self.child.wait()
        self._guard.wait()
