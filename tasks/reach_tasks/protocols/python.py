"""`protocol: python`: the tool runs in a child of the worker.

The worker itself only waits on a socket. So a tool that hangs can be killed, one that crashes is noticed at
once, and one that holds the interpreter for minutes cannot make its worker miss a heartbeat.
"""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from contextlib import suppress
from multiprocessing import Pipe

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import dumps
from reach_routing.model import outcomes
from reach_routing.model.cards import Card
from reach_routing.model.outcomes import Outcome
from reach_tasks.event_loop import in_thread, run
from reach_tasks.protocols.call import Call, Protocol

#: Waits in a host's process group for the worker's end of a pipe to close, and then kills the group. A thread in the
#: host could not: a tool may hold the interpreter.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]


class _Host:
    def __init__(self, target: str) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-u", "-m", "reach_tasks.agents.host", target, str(theirs.fileno())]
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], process_group=0
            )
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=self.process.pid)
        self._ready = False

    def await_ready(self) -> None:
        """Loading a model can take long, so this is not part of any attempt's timeout."""
        if not self._ready:
            try:
                complaint = self.connection.recv_bytes().decode()
            except (EOFError, OSError):
                complaint = f"the agent's process exited as it started, with status {self.process.wait()}"
            if complaint:
                raise ReachError("invalid_agent", complaint)
            self._ready = True

    def exchange(self, request: bytes) -> bytes:
        self.connection.send_bytes(request)
        return self.connection.recv_bytes()

    def kill(self) -> None:
        """With whatever its tool has started, which would otherwise go on beside the next attempt."""
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.process.wait()
        self.connection.close()
        self._guard.communicate()


class Adapter(Protocol):
    #: From the worker's command line, the only place that code is ever loaded from.
    target = ""
    processes = 1

    def __init__(self) -> None:
        self._idle: deque[_Host] = deque()

    def prepare(self, card: Card) -> None:
        if not self.target:
            raise ReachError(
                "invalid_agent", f"{card.agent_id} is a Python agent; start it with `reach worker module:AgentClass`"
            )
        self._idle.extend(_Host(self.target) for _ in range(self.processes))
        for host in self._idle:
            host.await_ready()

    def __call__(self, call: Call) -> Outcome:
        host, reusable = in_thread(self._take), False
        try:
            in_thread(host.await_ready)
            request = dumps([call.step.lease, call.traceparent, call.request()]).encode()
            reply = call.complete(run(in_thread, host.exchange, request))
            reusable = True
            return outcomes.of_reply(json.loads(reply))
        except (EOFError, OSError):
            return outcomes.lost("its process died")
        finally:
            in_thread(self._give_back, host, reusable)

    def _take(self) -> _Host:
        while True:
            try:
                host = self._idle.pop()
            except IndexError:  # a slot lent by an attempt that waits on a nested call
                return _Host(self.target)
            if host.process.poll() is None:
                return host
            host.close()

    def _give_back(self, host: _Host, reusable: bool) -> None:
        wanted = len(self._idle) < self.processes
        if reusable and wanted:
            self._idle.append(host)
            return
        host.close()
        if wanted:
            self._idle.appendleft(_Host(self.target))
