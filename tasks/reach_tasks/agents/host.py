"""The process that holds one instance of a Python agent, and runs attempts on it for its worker."""

import asyncio
import contextvars
import os
import signal
import socket
import sys
import threading
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_tasks import host_frames
from reach_tasks.agents.ledger_link import LedgerLink
from reach_tasks.agents.shared_instance import SharedInstance
from reach_tasks.agents.toolbox import Wait, load
from reach_tasks.files.access import StepAccess, during_attempt
from reach_tasks.host_frames import Frame
from reach_tasks.telemetry import tracing
from reach_tasks.telemetry.logs import start_logging

_STOPS = (signal.SIGINT, signal.SIGTERM)


class _Worker:
    """The socket to the worker that started this process. Any thread may send."""

    def __init__(self, descriptor: int) -> None:
        self._socket, self._sending = socket.socket(fileno=descriptor), threading.Lock()
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        os.register_at_fork(after_in_child=self._release_fork)

    def send(self, kind: Frame, *fields: object) -> None:
        frame = host_frames.written(kind, *fields)
        with self._sending, suppress(OSError):  # the worker has died, so this process is about to be killed
            self._socket.sendall(frame)

    def frames(self) -> Iterator[list[Any]]:
        reader = host_frames.Reader()
        with suppress(OSError):
            while data := self._socket.recv(65_536):
                yield from reader.feed(data)

    def _release_fork(self) -> None:
        """Runs in a tool's fork: restores the signals, and closes the socket so the worker can see this host die."""
        self._socket.close()
        self._sending = threading.Lock()
        for stop in _STOPS:
            signal.signal(stop, signal.SIG_DFL)


class _Host:
    def __init__(self, target: str, worker: _Worker) -> None:
        self.toolbox, self._worker = load(target), worker
        self._agent = self.toolbox.instantiate()

    def serve_in_turn(self) -> None:
        """Runs one attempt at a time on the main thread, since a tool may use signals or thread-bound objects."""
        runner = asyncio.Runner()  # one loop for the instance's life, so that its async clients keep working

        def wait(pending: Coroutine[Any, Any, Any]) -> Any:
            return runner.run(pending, context=contextvars.copy_context())

        for _, lease, traceparent, request in self._worker.frames():
            contextvars.copy_context().run(self._attempt, lease, traceparent, request, wait)

    def serve_at_once(self) -> None:
        shared = SharedInstance()
        threading.Thread(target=self._read_frames, args=[shared], name="orders", daemon=True).start()
        shared.run_loop()

    def _read_frames(self, shared: SharedInstance) -> None:
        for frame in self._worker.frames():
            match frame:
                case Frame.RUN, lease, traceparent, request:
                    job = partial(self._attempt, lease, traceparent, request)
                    shared.start(lease, job, is_async=self.toolbox.is_async(request))
                case Frame.STOP, lease:
                    on_blocked = partial(self._worker.send, Frame.BLOCKED, lease)
                    shared.cancel(lease, partial(self._worker.send, Frame.STOPPING, lease), on_blocked)

    def _attempt(self, lease: str, traceparent: str, request: Object, wait: Wait) -> None:
        link = LedgerLink(self.toolbox.card.agent_id, lease, request, partial(self._worker.send, Frame.CHUNK, lease))
        with during_attempt(StepAccess(request["task_id"], request["step_id"], request["trace_id"])):
            reply = tracing.run_under(traceparent, self.toolbox.run, self._agent, request, link, wait)
        self._worker.send(Frame.REPLY, lease, reply)


def main() -> None:
    target, descriptor, *is_shared = sys.argv[1:]
    worker = _Worker(int(descriptor))
    for stop in _STOPS:  # the worker decides when attempts end
        signal.signal(stop, lambda *_: None)
    start_logging()
    try:
        host = _Host(target, worker)
    except ReachError as error:
        worker.send(Frame.LOADED, error.message.encode(errors="replace").decode())
        return
    # The ledger takes 0.1 s and 18 MB to import. An unshared process is replaced after every timeout, so it imports
    # the ledger now, outside any attempt's time.
    if host.toolbox.takes_context and not is_shared:
        import_module("reach_tasks.lifecycle.publishing")
    worker.send(Frame.LOADED, "")
    if is_shared:
        host.serve_at_once()
    else:
        host.serve_in_turn()


if __name__ == "__main__":
    main()
