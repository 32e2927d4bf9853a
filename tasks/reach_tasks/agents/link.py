"""How a tool's `Context` talks to Reach: by Redis in a worker, the gateway under `reach serve`, or a test's fake."""

from collections.abc import AsyncGenerator
from typing import Any, Protocol

from reach_routing.common.payload import Object
from reach_routing.model.envelope import Event


class Link(Protocol):
    """For one attempt. A plain method blocks its thread, or under `event_loop.run` lets the loop go on."""

    async def call(self, capability: str | None, params: Object, options: Object) -> Any:
        """A nested call's result."""

    def call_streaming(self, capability: str | None, params: Object, options: Object) -> AsyncGenerator[Object]:
        """The events of a nested call's stream."""

    async def blocking_call(self) -> str | None:
        """The id of a nested call that waits for a person or the like, while other steps wait for this slot."""

    def rejoin(self, keys: list[str]) -> None:
        """The calls with these idempotency keys were made inside a checkpoint that this attempt has replayed."""

    def store_checkpoint(self, name: str, entry: str, replayed: list[str]) -> None:
        """Store a checkpoint, whose entry is JSON text."""

    def progress(self, text: str) -> None:
        """Add JSON text to the trace."""

    def publish(self, event: Event) -> None: ...
    def warn(self, text: str) -> None: ...
    def usage(self, reports: list[Object]) -> None:
        """Store usage reports, or raise `ReachError`."""

    def admit_request(self) -> int:
        """Before a call to a model: the milliseconds to wait for the quota. Raises if a budget is spent."""

    def stream(self, chunk: str | None) -> None:
        """A chunk's JSON; None takes back every chunk so far. It never waits."""
