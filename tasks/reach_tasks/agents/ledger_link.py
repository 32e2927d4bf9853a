"""The `Link` of a tool in a worker's host process, which uses Redis directly."""

import threading
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from reach_routing.common.errors import ReachError, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.envelope import Event
from reach_routing.model.usage import Reporter
from reach_tasks import event_loop
from reach_tasks.agents.chunks import Sink

if TYPE_CHECKING:
    from reach_tasks.lifecycle.nested_calls import Attempt

T = TypeVar("T")


class LedgerLink:
    """Imports the ledger on first use, since many tools never need it."""

    def __init__(self, agent_id: str, lease: str, request: Object, sink: Sink) -> None:
        self._agent_id, self._lease, self._sink = agent_id, lease, sink
        self._reporter = Reporter(request["task_id"], request["step_id"], lease, agent_id, request["intent"])
        self._repeats: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._keeps_progress = True
        self._found: Attempt | None = None

    async def call(self, capability: str | None, params: Object, options: Object) -> Any:
        from reach_tasks.lifecycle import reading

        task_id = await event_loop.run(self._submit, capability, params, options)
        document = await reading.wait_for_async(self._attempt().ledger, task_id, None)
        return reading.raise_if_failed(document or {})["result"]

    async def call_streaming(self, capability: str | None, params: Object, options: Object) -> AsyncGenerator[Object]:
        from reach_tasks.lifecycle import streams

        task_id = await event_loop.run(self._submit, capability, params, options)
        pages = streams.follow(self._attempt().ledger, task_id, is_relay=True)
        async with aclosing(streams.events_async(pages)) as events:
            async for event in events:
                yield event

    async def blocking_call(self) -> str | None:
        with suppress(ReachError):  # the call itself waits through an outage
            if attempt := self._found:
                return await event_loop.run(attempt.ledger.journals.blocking_call, attempt.task.id, attempt.step.id)
        return None

    def rejoin(self, keys: list[str]) -> None:
        _until_accepted(lambda: self._attempt().rejoin(keys))

    def store_checkpoint(self, name: str, entry: str, replayed: list[str]) -> None:
        _until_accepted(lambda: self._attempt().store_checkpoint(name, entry, replayed))

    def progress(self, text: str) -> None:
        with suppress(ReachError):  # a lost report should not fail the work
            self._keeps_progress = self._keeps_progress and self._attempt().add_progress(text)

    def publish(self, event: Event) -> None:
        from reach_tasks.lifecycle.publishing import publish

        _until_accepted(lambda: publish(self._read_attempt(), event))

    def warn(self, text: str) -> None:
        with ignoring("cancelled"):
            _until_accepted(lambda: self._attempt().warn(text))

    def usage(self, reports: list[Object]) -> None:
        from reach_tasks.ledger import open_ledger

        open_ledger().usage.add(self._reporter, reports)

    def admit_request(self) -> int:
        return _until_accepted(lambda: self._attempt().admit_request())

    def stream(self, chunk: str | None) -> None:
        self._sink(chunk)

    def _submit(self, capability: str | None, params: Object, options: Object) -> str:
        from reach_routing.workflows.submissions import Submission
        from reach_tasks.lifecycle.nested_calls import call_identity

        submission = Submission.of({"capability": capability, "params": params, **options})
        work = call_identity(submission)
        with self._counting:
            self._repeats[work] += 1
            repeat = self._repeats[work]
        return _until_accepted(lambda: self._read_attempt().call(submission, repeat))

    def _attempt(self) -> "Attempt":
        """The cached attempt. It may be stale, which is safe for scripts that check the lease themselves."""
        return self._found or self._read_attempt()

    def _read_attempt(self) -> "Attempt":
        from reach_tasks.ledger import open_ledger
        from reach_tasks.lifecycle.nested_calls import Attempt

        if attempt := Attempt.find(open_ledger(), self._agent_id, self._lease):
            self._found = attempt
            return attempt
        raise ReachError("cancelled", "this attempt has ended")


def _until_accepted(action: Callable[[], T]) -> T:
    """Repeats `action` while Redis is down or full. The attempt's own timeout bounds the wait."""
    while True:
        with ignoring("store_unavailable", "overloaded"):
            return action()
        event_loop.sleep(0.2)
