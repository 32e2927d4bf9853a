"""What a protocol is given, and what it must do with it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar
from urllib.parse import quote

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.discovery import Listing
from reach_routing.model import outcomes
from reach_routing.model.cards import Capability, Card
from reach_routing.model.catalog import Offer
from reach_routing.model.outcomes import Outcome
from reach_routing.model.policies import RetryPolicy
from reach_routing.model.steps import Remote, Step
from reach_routing.policy.verdicts import Terms, idempotency_key
from reach_tasks import event_loop
from reach_tasks.files import links, references
from reach_tasks.ledger.records import TaskView
from reach_tasks.metering import Meter
from reach_tasks.protocols.stream_writer import StreamWriter
from reach_tasks.settings import agent_secret, settings
from reach_tasks.telemetry import tracing

T = TypeVar("T")
_REQUEST_MS = 10_000


@dataclass(eq=False, kw_only=True)
class AgentRequest:
    """Any exchange with an agent: it has a time limit, and can be cut off."""

    terms: Terms
    began: float = field(default_factory=time.monotonic)
    #: Set when it has timed out, been cancelled, or lost its lease.
    aborted: bool = False
    #: When it times out. None until the protocol calls `start_clock`.
    ends: float | None = None
    #: An abort is ignored until this time. The worker's heartbeat repeats the abort, so it is not lost.
    _ignores_abort_until: float = 0
    _interrupt: Callable[[], object] | None = None

    @property
    def card(self) -> Card:
        return self.terms.offer.card

    @property
    def is_once(self) -> bool:
        return False

    def headers(self) -> dict[str, str]:
        return card_headers(self.card)

    def timed_out(self) -> Outcome:
        return outcomes.timed_out(self.terms.timeout_ms, self.terms.policy)

    def start_clock(self) -> None:
        """Starts the timeout, on the first call only, so that all of an attempt's requests share it."""
        if self.ends is None:
            self.began = time.monotonic()
            self.ends = self.began + self.terms.timeout_ms / 1000

    def delay_abort(self, seconds: float) -> None:
        """Ignores aborts for a moment, within the timeout, so that the id of remote work can arrive to be cancelled."""
        self.start_clock()
        self._ignores_abort_until = min(time.monotonic() + seconds, self.ends or 0)

    def complete(self, exchange: Coroutine[Any, Any, T]) -> T:
        """Run `exchange` on the event loop. At the timeout or an abort it is cancelled, and this raises `Failed`."""
        self.start_clock()
        return event_loop.complete(self._bounded(exchange))

    async def _bounded(self, exchange: Coroutine[Any, Any, T]) -> T:
        task, left_s = asyncio.current_task(), (self.ends or 0) - time.monotonic()
        assert task
        timer = task.get_loop().call_later(max(left_s, 0), self._abort_now)
        self._interrupt = task.cancel
        try:
            if not self.aborted:
                return await exchange
            exchange.close()
        except asyncio.CancelledError:
            if not self.aborted:
                raise
        finally:
            timer.cancel()
            self._interrupt = None
        raise Failed(self.timed_out())

    def abort(self) -> None:
        """Cuts off the exchange. Any thread may call this."""
        if time.monotonic() >= self._ignores_abort_until:
            self.aborted = True
            event_loop.shared_loop().call_soon_threadsafe(self._abort_now)

    def _abort_now(self) -> None:
        self.aborted = True
        if interrupt := self._interrupt:
            self._interrupt = None
            interrupt()


def agent_request(card: Card) -> AgentRequest:
    """An exchange outside any attempt."""
    policy = RetryPolicy()
    return AgentRequest(terms=Terms(Offer(card, Capability.model_construct(name=""), policy), _REQUEST_MS, policy))


@dataclass(eq=False)
class Call(AgentRequest):
    """One attempt, as its protocol sees it."""

    task: TaskView
    step: Step
    params: Object
    context: Object
    signing_secret: str | None = None
    #: The step's `checkpoints` and `waits`, if it has any.
    journal: Object = field(default_factory=dict)
    #: The files that the attempt may read, by id, each with the reference from its stored record.
    files: dict[str, Object] = field(default_factory=dict)

    @property
    def is_once(self) -> bool:
        return self.step.once

    @cached_property
    def stream(self) -> StreamWriter:
        """Takes the attempt's chunks, on the event loop."""
        return StreamWriter(self.task, self.step)

    @cached_property
    def meter(self) -> Meter:
        """Takes the usage of a protocol that calls a model itself."""
        return Meter(partial(self.task.ledger.usage.add, self.step.reporter(self.task.id)))

    def with_unsent_usage(self, outcome: Outcome) -> Outcome:
        return replace(outcome, usage=self.meter.unsent) if "meter" in vars(self) and self.meter.unsent else outcome

    def flush_stream(self) -> None:
        if "stream" in vars(self):
            self.stream.flush()

    @property
    def lease(self) -> str:
        return self.step.lease or ""

    @property
    def remote_name(self) -> str:
        """What the agent itself calls the capability."""
        return self.terms.offer.capability.remote_name or self.terms.offer.capability.name

    def headers(self) -> dict[str, str]:
        return card_headers(self.card) | tracing.headers(self.traceparent) | {"Idempotency-Key": self.idempotency_key}

    @cached_property
    def idempotency_key(self) -> str:
        return idempotency_key(self.task.id, self.step.run_id, self.step.capability, self.params)

    @cached_property
    def stand_in(self) -> str | None:
        """For the default agent, sent a name that it does not offer: the one capability on its card."""
        offered = self.card.capabilities
        is_default = len(offered) == 1 and self.step.node_in(self.task.plan).agent_id is not None
        return offered[0].name if is_default and offered[0].name != self.step.capability else None

    @property
    def traceparent(self) -> str:
        """The lease is the span id, so an agent that forwards this header says which attempt is calling."""
        return tracing.of_attempt(self.task.head, self.step.lease)

    @property
    def ticket(self) -> str:
        """Names this attempt, and proves that its holder was sent it."""
        return f"{self.step.agent}~{self.step.lease}~{self.step.secret}"

    @property
    def reply_to(self) -> str:
        return f"{settings().public_url.rstrip('/')}/v1/replies/{quote(self.ticket)}"

    def with_files(self, value: Object) -> Object:
        """`value` with each file reference filled in from its record and, for a remote agent, given a `url`."""
        if not self.files:
            return value
        urls = {each: {"url": links.url(self.step, each)} for each in self.files if self.card.protocol != "python"}
        sent: Object = references.completed(value, {each: it | urls.get(each, {}) for each, it in self.files.items()})
        return sent

    def upload_url(self) -> Object:
        """For a protocol with no `reply_to`: where its agent can upload a file for its result."""
        return {"upload_url": f"{self.reply_to}/files"} if settings().files_url else {}

    def request(self) -> Object:
        request = {
            "task_id": self.task.id,
            "step_id": self.step.id,
            "attempt": self.step.attempts,
            "intent": self.step.capability,
            "params": self.with_files(self.params),
            "context": self.with_files(self.context),
            "idempotency_key": self.idempotency_key,
            "trace_id": self.task.head.trace_id,
            "reply_to": self.reply_to,
            **self.with_files(self.journal),
        }
        if self.stand_in:
            request["stand_in"] = self.stand_in
        if forwards := self.step.history.forwards:
            request["forwards"] = len(forwards)
        return request


class Failed(Exception):
    """Ends an exchange with an agent early, with what that means for an attempt."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Protocol:
    """The base of every adapter. Only `__call__` is required. Any method that takes a request may raise `Failed`."""

    #: Its calls can leave work going on at the agent, which workers then `look` at and `cancel`.
    has_remote_work = False

    def prepare(self, card: Card) -> None:
        """Called as a worker starts. Raises `ReachError` if it could not serve this agent."""
        card_headers(card)

    def __call__(self, call: Call) -> Outcome:
        raise NotImplementedError

    def discover(self, outgoing: AgentRequest) -> Listing:
        """What the agent says that it offers. For a protocol whose cards are `is_discovered`."""
        raise NotImplementedError

    def look(self, outgoing: AgentRequest, remote: Remote) -> Outcome:
        """Polls the remote work of a deferred call. The outcome is `DEFERRED` again while that work goes on."""
        raise NotImplementedError

    def cancel(self, outgoing: AgentRequest, remote: Remote) -> None:
        """Cancels remote work that no step waits for. If it raises, it is called again later."""
        raise NotImplementedError


def card_headers(card: Card) -> dict[str, str]:
    headers = {}
    for name, header in card.headers.items():
        value = agent_secret(header.env) if header.env else header.value
        if value is None:
            raise ReachError(
                "invalid_settings", f"{header.env} is not set, and {card.agent_id} needs it for its {name} header"
            )
        if not (value.isascii() and value.strip().isprintable()):
            raise ReachError("invalid_settings", f"{header.env} should be one line of ASCII, for the {name} header")
        headers[name] = value.strip()
    return headers
