"""The process that holds one instance of a Python agent, and runs one attempt at a time for its worker."""

import asyncio
import contextvars
import json
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Coroutine
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object, dumps, encode
from reach_tasks.agents.toolbox import load
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing
from reach_tasks.telemetry.logs import start_logging

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger
    from reach_tasks.lifecycle.nested_calls import Attempt

_STOPS = (signal.SIGINT, signal.SIGTERM)


class _LedgerLink:
    """Imports the ledger on first use, since most tools never call out."""

    def __init__(self, agent_id: str, lease: str) -> None:
        self._agent_id, self._lease = agent_id, lease
        self._repeats: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._keeps_progress = True

    def call(self, capability: str, params: Object, options: Object) -> Any:
        from reach_routing.workflows.submissions import Submission
        from reach_tasks.lifecycle import reading
        from reach_tasks.lifecycle.nested_calls import work_of

        submission = Submission.of({"capability": capability, "params": params, **options})
        work = work_of(submission)
        with self._counting:
            self._repeats[work] += 1
            repeat = self._repeats[work]
        while True:  # until the attempt's own timeout
            try:
                document = reading.wait_for(self.ledger, self._attempt().call(submission, repeat))
                return reading.raise_if_failed(document or {})["result"]
            except StoreUnavailable:
                time.sleep(0.2)

    def progress(self, data: Any) -> None:
        text = encode(data, "progress", settings())
        with suppress(ReachError):  # a lost report should not fail the work
            self._keeps_progress = self._keeps_progress and self._attempt().note(text)

    @property
    def ledger(self) -> "Ledger":
        from reach_tasks.ledger import open_ledger

        return open_ledger()

    def _attempt(self) -> "Attempt":
        from reach_tasks.lifecycle.nested_calls import Attempt

        if attempt := Attempt.find(self.ledger, self._agent_id, self._lease):
            return attempt
        raise ReachError("cancelled", "this attempt has ended")


def _release_fork(worker: Connection) -> None:
    """A process that a tool forks can be terminated, and does not hide this one's death from the worker."""
    worker.close()
    for stop in _STOPS:
        signal.signal(stop, signal.SIG_DFL)


def main() -> None:
    target, worker = sys.argv[1], Connection(int(sys.argv[2]))
    os.set_inheritable(worker.fileno(), False)
    for stop in _STOPS:  # the worker decides when attempts end
        signal.signal(stop, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: _release_fork(worker))
    start_logging()
    try:
        toolbox = load(target)
        agent = toolbox.instantiate()
    except ReachError as error:
        worker.send_bytes(error.message.encode(errors="replace"))
        return
    worker.send_bytes(b"")
    runner = asyncio.Runner()  # one loop for the instance's life, so that its async clients keep working

    def wait(pending: Coroutine[Any, Any, Any]) -> Any:
        return runner.run(pending, context=contextvars.copy_context())

    with suppress(EOFError, OSError):
        while True:
            lease, traceparent, request = json.loads(worker.recv_bytes())
            link = _LedgerLink(toolbox.card.agent_id, lease)
            reply = contextvars.copy_context().run(
                tracing.run_under, traceparent, toolbox.run, agent, request, link, wait
            )
            worker.send_bytes(dumps(reply).encode())


if __name__ == "__main__":
    main()
