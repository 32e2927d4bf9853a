"""What the author of a Python agent uses: `Agent`, `@tool`, `Context`, and the exceptions that pick an outcome."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, TypeVar, overload

from reach_routing.common.payload import Object, encode
from reach_routing.common.typed_values import as_plain
from reach_routing.model.envelope import Event
from reach_routing.model.outcomes import short_text
from reach_tasks import event_loop
from reach_tasks.agents import recordings
from reach_tasks.agents.checkpoints import CheckpointUse
from reach_tasks.agents.chunks import Chunks
from reach_tasks.agents.journal import Journal, Seconds
from reach_tasks.agents.link import Link
from reach_tasks.agents.send_queue import SendQueue
from reach_tasks.metering import Meter
from reach_tasks.settings import settings

Method = TypeVar("Method", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")
TOOL = "__reach_tool__"
#: How often a tool that is blocked in `ctx.call` checks whether it holds up other work.
_CHECK_BLOCKING_S = 2


class Agent:
    """Subclass this, set `name`, and mark methods with `@tool`. Any other card field is a class attribute too."""

    name: str


class Retryable(Exception):
    """Nothing happened, and another attempt may work."""


class Final(Exception):
    """The step fails with no retry. Reach asks no other agent, unless a route or an `on_fail` rule says to."""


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


@dataclass(frozen=True)
class Forward:
    """What a tool returns to hand its step to another capability."""

    capability: str
    params: Object


class Context:
    """The attempt that a tool is serving. Changes to `state` are saved to the session if the tool succeeds."""

    def __init__(self, request: Object, link: Link) -> None:
        self._link, self._journal = link, Journal(request)
        self._chunks = Chunks(link.stream, self._journal.note_chunk)
        self._meter, self._send_queue = Meter(link.usage), SendQueue()
        #: The checkpoint of the last answer that a `model_client` has given the tool.
        self._last_answer: str | None = None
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
        #: True in a shadow copy of a step, whose result no caller gets. The tool should skip its side effects.
        self.shadow: bool = context.get("shadow", False)
        #: Set this to keep the reply out of other agents' `messages`.
        self.private = False

    def call(
        self, capability: str | None, params: Object | None = None, *, stream: bool = False, **options: Any
    ) -> Any:
        """Another agent's result. Raises `ReachError` if its task fails, or the card's `may_call` lacks it.

        With `stream`, its chunks go on to this task's readers. If it waits for a person or the like while other
        steps wait for this slot, the step is suspended until it ends.
        """
        with recordings.pinned(recordings.current()):
            call = self.call_async(capability, params, stream=stream, **options)
            return event_loop.complete(self._result_or_suspend(call))

    async def _result_or_suspend(self, call: Coroutine[Any, Any, Any]) -> Any:
        """Not for `call_async`, whose caller may have a timeout of its own or other work to do."""
        calling = asyncio.create_task(call)
        try:
            while not calling.done():
                await asyncio.wait([calling], timeout=_CHECK_BLOCKING_S)
                if not calling.done() and (task_id := await self._link.blocking_call()):
                    self._journal.wait_for_call(task_id)
            return calling.result()
        finally:
            calling.cancel()

    async def call_async(
        self, capability: str | None, params: Object | None = None, *, stream: bool = False, **options: Any
    ) -> Any:
        params, options = as_plain([params or {}, options])
        options = self._journal.call_options(capability, params, options)
        await event_loop.run(self._send_queue.flush)
        if stream:
            return await self._chunks.relay(self._link.call_streaming(capability, params, options))
        return await self._link.call(capability, params, options)

    def checkpoint(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """What `function` returns, through JSON. If an earlier run of this step got this far, it is not called."""
        value: T = CheckpointUse(self, name, function).run(args, kwargs)
        return value

    async def checkpoint_async(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        value: T = await CheckpointUse(self, name, function).run_async(args, kwargs)
        return value

    def sleep(self, seconds: Seconds) -> None:
        """Suspend the step, which then holds no slot. Afterwards the tool runs again from the top."""
        self._journal.sleep(seconds)

    def wait_for(self, name: str, timeout: Seconds | None = None) -> Any:
        """The data of the next signal with this name, or `TimeoutError`. It suspends the step, as `sleep` does."""
        return self._journal.wait_for(name, timeout)

    def ask(self, question: str, schema: Object | None = None, timeout: Seconds | None = None) -> Any:
        """The answer of the task's owner, or `TimeoutError`. It suspends the step, as `sleep` does."""
        return self._journal.ask(question, schema, timeout)

    def forward(self, capability: str, params: Object | None = None) -> Any:
        """Return this to hand the step to another capability, whose result is then the step's."""
        return Forward(capability, {} if params is None else params)

    def publish(self, name: str, payload: Object | None = None) -> None:
        """Send an event to its subscribers. If the tool runs again, the events it has sent are skipped."""
        key = self._journal.numbered("event:", str(name).lower())
        copied = json.loads(encode(as_plain(payload), "payload", settings()))  # the tool may go on to change it
        self._send_queue.add(partial(self._link.publish, Event.of({"name": name, "payload": copied, "key": key})))

    def warn(self, text: str) -> None:
        """Add a warning to the task. The same words are kept once."""
        self._send_queue.add(partial(self._link.warn, short_text(str(text))))

    def progress(self, data: Any) -> None:
        """Add an event to the task's trace."""
        self._send_queue.add(partial(self._link.progress, encode(as_plain(data), "progress", settings())))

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


#: The attempt whose tool the current code runs in.
running_context = ContextVar[Context | None]("running_context", default=None)
