"""Child processes that are restarted when they die, and never outlive their supervisor."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

Command = list[str]
_STEADY_S, _LONGEST_PAUSE_S = 10, 15
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def reach(*words: object) -> Command:
    """-P: a file in the user's folder must not shadow a library."""
    return [sys.executable, "-P", "-m", "reach", *map(str, words)]


def spawn(
    command: Command, log: Path | None = None, env: dict[str, str] | None = None, cwd: Path | None = None
) -> subprocess.Popen[bytes]:
    """Starts a child in its own session, so that Ctrl-C reaches only the supervisor, which stops things in order."""
    with ExitStack() as files:
        output = files.enter_context(log.open("ab")) if log else None
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            cwd=cwd,
            start_new_session=True,
            preexec_fn=_prctl and (lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)),
        )


@dataclass
class _Child:
    command: Command
    process: subprocess.Popen[bytes] | None = None
    started: float = 0
    pause: float = 0
    not_before: float = 0


class Supervisor:
    def __init__(self, report: Callable[[str], None], logs: Path | None = None) -> None:
        self._report, self._logs = report, logs
        self._children: dict[str, _Child] = {}
        self._stopping_processes: list[subprocess.Popen[bytes]] = []
        self.stopping, self._kill_now = threading.Event(), False

    def catch_signals(self) -> None:
        """The first signal lets running attempts finish; a second kills them."""

        def on_signal(*_: object) -> None:
            self._kill_now = self.stopping.is_set()
            self.stopping.set()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, on_signal)

    def keep(self, wanted: dict[str, Command]) -> None:
        """Start, restart and stop children until they are the ones wanted."""
        for name in self._children.keys() - wanted.keys():
            self.retire(name)
        self._stopping_processes = [process for process in self._stopping_processes if process.poll() is None]
        for name, command in wanted.items():
            self._restart_if_dead(name, self._children.setdefault(name, _Child(command)))

    def retire(self, name: str) -> None:
        """Tells a child to stop after its running attempts. Meanwhile `keep` may start another of this name."""
        if (child := self._children.pop(name, None)) and child.process:
            child.process.terminate()
            self._stopping_processes.append(child.process)

    def log_of(self, name: str) -> Path | None:
        return self._logs and self._logs / f"{name.replace(os.sep, '_').replace(' ', '-')}.log"

    def is_running(self, name: str) -> bool:
        process = self._children[name].process
        return process is not None and process.poll() is None

    def _restart_if_dead(self, name: str, child: _Child) -> None:
        now = time.monotonic()
        if child.process and (status := child.process.poll()) is not None:
            child.pause = 0 if now - child.started > _STEADY_S else min(child.pause * 2 or 0.5, _LONGEST_PAUSE_S)
            child.process, child.not_before = None, now + child.pause
            where = f" (see {self.log_of(name)})" if self._logs else ""
            self._report(f"{name} exited with status {status}; restarting it{where}")
        if child.process is None and now >= child.not_before:
            child.process, child.started = spawn(child.command, self.log_of(name)), now

    def stop(self, last: Iterable[str] = ()) -> None:
        """Those in `last` stop only after all the others have."""
        later = [self._children.pop(name) for name in last if name in self._children]
        for children, others in ((self._children.values(), self._stopping_processes), (later, [])):
            processes = [child.process for child in children if child.process]
            for process in processes:
                process.terminate()
            while alive := [process for process in processes + others if process.poll() is None]:
                for process in alive if self._kill_now and children is not later else ():
                    process.kill()
                time.sleep(0.05)
        self._children.clear()
