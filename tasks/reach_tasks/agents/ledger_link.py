"""A tool's way back to Reach, in a worker's host process."""

import threading
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from reach_routing.common.errors import ReachError, ignoring
from reach_routing.common.payload import Object, encode
from reach_routing.model.usage import Reporter
from reach_tasks import event_loop
from reach_tasks.agents.chunks import Sink
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger
    from reach_tasks.lifecycle.nested_calls import Attempt

T = TypeVar("T")


class LedgerLink:
    """Imports the ledger on first use, since most tools never call out."""

    def __init__(self, agent_id: str, lease: str, request: Object, sink: Sink) -> None:
        self._agent_id, self._lease, self._sink = agent_id, lease, sink
        self._reporter = Reporter(request["task_id"], request["step_id"], lease, agent_id, request["intent"])
        self._repeats: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._keeps_progress = True
        self._found: Attempt | None = None

    def call(self, capability: str | None, params: Object, options: Object) -> Any:
        from reach_tasks.lifecycle import reading

        document = reading.wait_for(self.ledger, self._submit(capability, params, options))
        return reading.raise_if_failed(document or {})["result"]

    def call_streaming(self, capability: str | None, params: Object, options: Object) -> Iterator[Object]:
        from reach_tasks.lifecycle import streams

        return streams.events(streams.follow(self.ledger, self._submit(capability, params, options), is_relay=True))

    async def call_async(self, capability: str | None, params: Object, options: Object) -> Any:
        from reach_tasks.lifecycle import reading

        task_id = await event_loop.run(self._submit, capability, params, options)
        return reading.raise_if_failed(await reading.wait_for_async(self.ledger, task_id, None) or {})["result"]

    async def call_streaming_async(
        self, capability: str | None, params: Object, options: Object
    ) -> AsyncGenerator[Object]:
        from reach_tasks.lifecycle import streams

        task_id = await event_loop.run(self._submit, capability, params, options)
        return streams.events_async(streams.follow(self.ledger, task_id, is_relay=True))

    def keep(self, name: str, entry: str, replayed: list[str]) -> None:
        self._patiently(lambda attempt: attempt.keep(name, entry, replayed), self._found)

    async def keep_async(self, name: str, entry: str, replayed: list[str]) -> None:
        await event_loop.run(self.keep, name, entry, replayed)

    def stream(self, chunk: str | None) -> None:
        self._sink(chunk)

    def _submit(self, capability: str | None, params: Object, options: Object) -> str:
        from reach_routing.workflows.submissions import Submission
        from reach_tasks.lifecycle.nested_calls import work_of

        submission = Submission.of({"capability": capability, "params": params, **options})
        work = work_of(submission)
        with self._counting:
            self._repeats[work] += 1
            repeat = self._repeats[work]
        return self._patiently(lambda attempt: attempt.call(submission, repeat))

    def progress(self, data: Any) -> None:
        text = encode(data, "progress", settings())
        with suppress(ReachError):  # a lost report should not fail the work
            self._keeps_progress = self._keeps_progress and self._attempt().note(text)

    def publish(self, event: Object) -> None:
        from reach_routing.model.envelope import Event
        from reach_tasks.lifecycle.publishing import publish

        read = Event.of(event)
        self._patiently(lambda attempt: publish(attempt, read))

    def warn(self, text: str) -> None:
        with ignoring("cancelled"):
            self._patiently(lambda attempt: attempt.warn(text))

    def _patiently(self, action: Callable[["Attempt"], T], known: "Attempt | None" = None) -> T:
        """`known` saves looking the attempt up, for an action that checks its lease anyway."""
        while True:  # until the attempt's own timeout
            with ignoring("store_unavailable", "overloaded"):
                return action(known or self._attempt())
            event_loop.sleep(0.2)

    def usage(self, reports: list[Object]) -> None:
        self.ledger.usage.add(self._reporter, reports)

    def admit_request(self) -> int:
        return self._patiently(lambda attempt: attempt.admit_request(), self._found)

    @property
    def ledger(self) -> "Ledger":
        from reach_tasks.ledger import open_ledger

        return open_ledger()

    def _attempt(self) -> "Attempt":
        from reach_tasks.lifecycle.nested_calls import Attempt

        if attempt := Attempt.find(self.ledger, self._agent_id, self._lease):
            self._found = attempt
            return attempt
        raise ReachError("cancelled", "this attempt has ended")
