"""What a protocol is given, and what it must do with it."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote

from reach_routing.cards import Card
from reach_routing.errors import ReachError
from reach_routing.outcomes import Outcome
from reach_routing.payload import Object
from reach_routing.steps import Step
from reach_routing.verdicts import Terms
from reach_tasks.records import TaskView
from reach_tasks.settings import agent_secret, settings


@dataclass(eq=False)
class Call:
    """One attempt, as its protocol sees it."""

    task: TaskView
    step: Step
    terms: Terms
    params: Object
    context: Object
    signing_secret: str | None = None
    began: float = field(default_factory=time.monotonic)
    #: Set when the attempt has timed out, been cancelled, or lost its lease.
    aborted: bool = False
    #: When the watchdog aborts it. None until the protocol calls `start_clock`.
    ends: float | None = None
    _interrupt: Callable[[], None] | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def card(self) -> Card:
        return self.terms.offer.card

    @cached_property
    def idempotency_key(self) -> str:
        work = json.dumps([self.task.id, self.step.id, self.step.capability, self.params], sort_keys=True)
        return hashlib.sha256(work.encode()).hexdigest()[:32]

    @property
    def traceparent(self) -> str:
        """The lease is the span id, so an agent that forwards this header says which attempt is calling."""
        return f"00-{self.task.head.trace_id}-{self.step.lease}-01"

    @property
    def ticket(self) -> str:
        """Names this attempt, and proves that its holder was sent it."""
        return f"{self.step.agent}~{self.step.lease}~{self.step.secret}"

    def request(self) -> Object:
        return {
            "task_id": self.task.id,
            "step_id": self.step.id,
            "attempt": self.step.attempts,
            "intent": self.step.capability,
            "params": self.params,
            "context": self.context,
            "idempotency_key": self.idempotency_key,
            "trace_id": self.task.head.trace_id,
            "reply_to": f"{settings().public_url.rstrip('/')}/v1/replies/{quote(self.ticket)}",
        }

    def start_clock(self) -> None:
        self.began = time.monotonic()
        self.ends = self.began + self.terms.timeout_ms / 1000

    @contextmanager
    def interruptible(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Within this, an abort calls `interrupt` from another thread; it should make the call return at once."""
        self._interrupt = interrupt
        try:
            yield
        finally:
            with self._lock:
                self._interrupt = None

    def abort(self) -> None:
        with self._lock:
            self.aborted = True
            if self._interrupt:
                self._interrupt()


class Protocol:
    def prepare(self, card: Card) -> None:
        """Called as a worker starts. Raises `ReachError` if it could not serve this agent."""
        card_headers(card)

    def __call__(self, call: Call) -> Outcome:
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
