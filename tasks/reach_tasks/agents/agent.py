"""What the author of a Python agent uses: `Agent`, `@tool`, `Context`, and the exceptions that pick an outcome."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import count
from typing import Any, Protocol, TypeVar, overload

from reach_routing.common.payload import Object
from reach_routing.model.outcomes import short_text
from reach_tasks.agents.chunks import Chunks
from reach_tasks.agents.forwards import Forward
from reach_tasks.metering import Meter

Method = TypeVar("Method", bound=Callable[..., Any])
TOOL = "__reach_tool__"


class Agent:
    """Subclass this, set `name`, and mark methods with `@tool`. Any other card field is a class attribute too."""

    name: str


class Retryable(Exception):
    """Nothing happened, and another attempt may work."""


class Final(Exception):
    """The answer is no. Reach asks no other agent, unless a route or an `on_fail` rule says to."""


class Throttled(Exception):
    """A provider says to slow down, as with HTTP 429. The step waits at least `retry_after` seconds."""

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NeedHandover(Exception):
    """A person should decide."""


@overload
def tool(name: Method) -> Method: ...
@overload
def tool(name: str | None = None, **capability: Any) -> Callable[[Method], Method]: ...
def tool(name: Method | str | None = None, **capability: Any) -> Method | Callable[[Method], Method]:
    """Offer a method as a capability. Takes any field of one: `description`, `examples`, `fallback`, `timeout_ms`…"""

    def mark(method: Method) -> Method:
        setattr(method, TOOL, {"name": name if isinstance(name, str) else method.__name__, **capability})
        return method

    return mark(name) if callable(name) else mark


class Link(Protocol):
    """A tool's way back to Reach: through Redis in a worker, through the gateway under `reach serve`."""

    def call(self, capability: str | None, params: Object, options: Object) -> Any: ...
    def call_streaming(self, capability: str | None, params: Object, options: Object) -> Iterator[Object]:
        """The events of the call's stream."""

    def progress(self, data: Any) -> None: ...
    def publish(self, event: Object) -> None: ...
    def warn(self, text: str) -> None: ...
    def usage(self, reports: list[Object]) -> None:
        """Raises `ReachError` unless they are stored."""

    def stream(self, chunk: str | None) -> None:
        """A chunk's JSON; None takes back every chunk so far."""


class Context:
    """The attempt that a tool is serving. Changes to `state` are saved to the session if the tool succeeds."""

    def __init__(self, request: Object, link: Link) -> None:
        self._link, self._chunks = link, Chunks(link.stream)
        self._meter = Meter(link.usage)
        context = request["context"]
        self.task_id: str = request["task_id"]
        self.step_id: str = request["step_id"]
        self.attempt: int = request["attempt"]
        self.trace_id: str = request["trace_id"]
        self.idempotency_key: str = request["idempotency_key"]
        self.session_id: str | None = context["session_id"]
        self.messages: list[Object] = context["messages"]
        self.summary: str = context["summary"]
        self.state: Object = deepcopy(context["state"])
        self.upstream: Object = context["upstream"]
        self.metadata: Object = context["metadata"]
        self.tenant: str = context.get("tenant", "default")
        #: Set this to keep the reply out of other agents' `messages`.
        self.private = False
        self._published: dict[str, Iterator[int]] = {}

    def call(
        self, capability: str | None, params: Object | None = None, *, stream: bool = False, **options: Any
    ) -> Any:
        """Another agent's result. Raises `ReachError` if its task fails, or the card's `may_call` lacks it.

        With `stream`, its chunks go on to this task's readers.
        """
        if stream:
            return self._chunks.relay(self._link.call_streaming(capability, params or {}, options))
        return self._link.call(capability, params or {}, options)

    async def call_async(self, capability: str | None, params: Object | None = None, **options: Any) -> Any:
        # A thread of its own: in a shared pool, calls that wait could leave none for those that they wait on.
        thread = ThreadPoolExecutor(1)
        pending = thread.submit(self.call, capability, params, **options)
        thread.shutdown(wait=False)
        return await asyncio.wrap_future(pending)

    def forward(self, capability: str, params: Object | None = None) -> Any:
        """Return this to hand the step to another capability, whose result is then the step's."""
        return Forward(capability, {} if params is None else params)

    def publish(self, name: str, payload: Object | None = None) -> None:
        """Send an event to its subscribers. The nth event of a name is sent once, whatever runs again."""
        key = str(next(self._published.setdefault(name, count(1))))
        self._link.publish({"name": name, "payload": payload, "key": key})

    def warn(self, text: str) -> None:
        """Add a warning to the task. The same words are kept once."""
        self._link.warn(short_text(str(text)))

    def progress(self, data: Any) -> None:
        """Add an event to the task's trace."""
        self._link.progress(data)

    def usage(
        self,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        model: str | None = None,
        cost_usd: float | None = None,
    ) -> None:
        """Add to the task's usage. It counts even if the tool then crashes. With no cost, the tokens are priced."""
        tokens = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        self._meter.add(tokens | {"model": model, "cost_usd": cost_usd})

    def stream(self, data: Any) -> None:
        """Send any JSON to the task's readers. It does not wait, so an `async` tool calls it too."""
        self._chunks.add(data)
