"""A real Redis and real workers in a folder of their own, for tests, benchmarks and the demo."""

import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from reach.local import redis_server
from reach.local.fakes import FakeAgent, Script
from reach.local.listening import free_port, is_open
from reach.local.supervisor import Command, reach, spawn
from reach_routing.common.payload import Object
from reach_routing.model.steps import FINAL
from reach_tasks.fleet import changing
from reach_tasks.ledger import Ledger, close_ledger, keys, open_ledger
from reach_tasks.lifecycle import reading
from reach_tasks.settings import settings

T = TypeVar("T")
Process = subprocess.Popen[bytes]


def eventually(probe: Callable[[], T | None], seconds: float = 30) -> T:
    """The first true value that `probe` gives."""
    ends = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > ends:
            raise TimeoutError(f"still not so after {seconds} s")
        time.sleep(0.02)
    return value


class Stack:
    """While it is open, `submit_task` and `get_task` in this process use its Redis."""

    def __init__(self, folder: Path, *, appendfsync: redis_server.AppendFsync = "no") -> None:
        """With "no", Redis waits for no disk and still loses nothing to a kill. With "everysec" it can."""
        self._appendfsync = appendfsync
        self.folder, self.redis_port, self.gateway_port = folder, free_port(), free_port()
        self.admin_token, self._password = secrets.token_urlsafe(24), secrets.token_hex(16)
        self.gateway_url = f"http://127.0.0.1:{self.gateway_port}"
        self.fakes: dict[str, FakeAgent] = {}
        self._cards: dict[str, Object] = {}
        self._processes: list[Process] = []
        self._before: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        url = redis_server.url(self.redis_port, self._password)
        self.configure(redis_url=url, admin_token=self.admin_token, public_url=self.gateway_url)
        try:
            if settings().files_url:  # from `.env` or `reach up`, and so a real fleet's
                self.configure(files_url=self.folder.resolve() / "files")
            if settings().archive_url:
                self.configure(archive_url=f"sqlite:///{self.folder.resolve()}/archive.db")
            self.start_redis()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._processes):
            self.kill(process)
        for fake in self.fakes.values():
            fake.close()
        for name, value in self._before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        self.configure()

    def configure(self, **settings: object) -> None:
        """Change settings, for this process and those started from now on: `configure(max_items=10)`."""
        for setting, value in settings.items():
            name = f"REACH_{setting.upper()}"
            self._before.setdefault(name, os.environ.get(name))
            os.environ[name] = str(value)
        close_ledger()

    @property
    def ledger(self) -> Ledger:
        return open_ledger()

    # The fleet

    def fake(self, name: str, *script: Script) -> FakeAgent:
        """A scripted server that is not in the fleet, such as a webhook's receiver."""
        self.fakes[name] = fake = FakeAgent()
        return fake.answers(*script) if script else fake

    def agent(self, agent_id: str, capabilities: Any, *script: Script, **card: Any) -> FakeAgent:
        """A scripted agent, added to the fleet by the next `apply` or `start`."""
        fake = self.fake(agent_id, *script)
        listed = capabilities if isinstance(capabilities, list) else [capabilities]
        self._cards[agent_id] = {"agent_id": agent_id, "endpoint": fake.url, "capabilities": listed, **card}
        return fake

    def apply(self, **sections: Any) -> None:
        """Takes the sections of a fleet file."""
        changing.apply(
            self.ledger, changing.FleetFile.read({"agents": list(self._cards.values()), **sections}), "stack"
        )

    def start(self, concurrency: int = 4, **sections: Any) -> list[Process]:
        """Apply, and start a worker for each scripted agent."""
        self.apply(**sections)
        return self.workers(*self._cards, concurrency=concurrency)

    # Processes

    def run(self, command: Command, name: str = "", cwd: Path | None = None) -> Process:
        """Its output goes to a `.log` file in the folder."""
        log = self.folder / f"{len(self._processes)}-{name or Path(command[0]).name}.log"
        self._processes.append(spawn(command, log, cwd=cwd or self.folder))
        return self._processes[-1]

    def kill(self, process: Process, number: int = signal.SIGKILL) -> None:
        """Signal a process and its children."""
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
            if number == signal.SIGKILL:
                process.wait()

    def start_redis(self) -> None:
        self.redis = self.run(
            redis_server.command(self.folder / "redis", self.redis_port, self._password, self._appendfsync)
        )
        log = max(self.folder.glob("*-server.log"), key=lambda path: path.stat().st_mtime)
        redis_server.await_ready(
            redis_server.url(self.redis_port, self._password), lambda: self.redis.poll() is None, log
        )

    def workers(self, *agent_ids: str, concurrency: int = 4) -> list[Process]:
        """One more worker for each remote agent named."""
        started = [self.run(reach("worker", "--agent", each, "--concurrency", concurrency), each) for each in agent_ids]
        for agent_id, process in zip(agent_ids, started, strict=True):
            self._await_worker(agent_id, process)
        return started

    def python_agent(self, target: str, concurrency: int = 2, cwd: Path | None = None) -> Process:
        """A worker for `module:AgentClass`, found from `cwd` or the current folder."""
        process = self.run(reach("worker", target, "--concurrency", concurrency), "python", cwd or Path.cwd())
        self._await_worker(None, process)
        return process

    def control(self) -> Process:
        process = self.run(reach("worker", "--control"), "control")
        self._await_worker(keys.CONTROL_QUEUE, process)
        return process

    def gateway(self, port: int | None = None) -> Process:
        process = self.run(reach("gateway", "--port", port or self.gateway_port), "gateway")
        self._await(process, lambda: is_open(port or self.gateway_port))
        return process

    def _await_worker(self, agent_id: str | None, process: Process) -> None:
        def is_present() -> bool:
            agent_ids = [agent_id] if agent_id else self.ledger.fleet.fresh().cards
            return any(f".{process.pid}@" in name for each in agent_ids for name in self.ledger.agents.workers(each))

        self._await(process, is_present)

    def _await(self, process: Process, is_ready: Callable[[], bool]) -> None:
        eventually(lambda: process.poll() is not None or is_ready(), 60)
        if process.returncode is not None:
            raise RuntimeError(f"{process.args!r} exited:\n{self.log_of(process)}")

    def log_of(self, process: Process) -> str:
        return next(self.folder.glob(f"{self._processes.index(process)}-*.log")).read_text(errors="replace")

    # Tasks

    def wait(self, task_id: str, *statuses: str, seconds: float = 30) -> Object:
        """The document once the task has one of these statuses, or has ended."""
        return eventually(
            lambda: (
                ((task := reading.get_task(self.ledger, task_id))["status"] in (*statuses, *FINAL) and task) or None
            ),
            seconds,
        )
