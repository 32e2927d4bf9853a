"""An agent's circuit breaker. pybreaker wraps each call and decides when it opens and closes.

The ledger holds the state for all workers, and its claim lets an attempt through, since it alone can count half-open
probes atomically. Each attempt has a `CircuitBreaker` of its own, whose lock therefore makes no other call wait.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from pybreaker import STATE_CLOSED, STATE_HALF_OPEN, STATE_OPEN, CircuitBreaker, CircuitBreakerStorage

from reach_routing.common.errors import StoreUnavailable
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.policies import BreakerPolicy
from reach_routing.model.steps import Step
from reach_tasks.ledger.records import TaskView


class _AgentFault(Exception):
    pass


class _LedgerStorage(CircuitBreakerStorage):
    """pybreaker's storage for one attempt. A reset is stored with the result, so a success adds no round trip."""

    def __init__(self, task: TaskView, step: Step) -> None:
        super().__init__("ledger")
        self._tell = partial(task.ledger.attempts.tell_breaker, task.id, step)
        self._state = STATE_HALF_OPEN if step.probe else STATE_CLOSED
        self._failures = self._successes = 0
        self.was_reset = False

    @property
    def state(self) -> str:
        return self._state

    @state.setter
    def state(self, state: str) -> None:
        self._state = state
        if state == STATE_OPEN:
            with suppress(StoreUnavailable):  # the outcome in hand matters more, and the next failure opens it
                self._tell("open")

    @property
    def counter(self) -> int:
        return self._failures

    def increment_counter(self) -> None:
        with suppress(StoreUnavailable):
            self._failures = self._tell("count")

    def reset_counter(self) -> None:
        self.was_reset = True

    @property
    def success_counter(self) -> int:
        return self._successes

    def increment_success_counter(self) -> None:
        self._successes += 1

    @property
    def opened_at(self) -> datetime | None:
        return None

    @opened_at.setter
    def opened_at(self, when: datetime) -> None:
        """Ignored: the ledger records the time by Redis's clock."""


class Breaker:
    """The agent's circuit breaker, as one attempt sees it."""

    def __init__(self, task: TaskView, step: Step, policy: BreakerPolicy) -> None:
        self._storage = _LedgerStorage(task, step)
        self._breaker = CircuitBreaker(
            policy.failure_threshold,
            exclude=[_is_not_an_agent_fault],
            state_storage=self._storage,
            throw_new_error_on_trip=False,
        )
        #: Whether the call succeeded, so that the breaker closes or stays closed.
        self.closes = False

    def call(self, dispatch: Callable[[], Outcome]) -> Outcome:
        outcomes: list[Outcome] = []

        def guarded() -> None:
            outcomes.append(dispatch())
            if outcomes[0].blames_agent:
                raise _AgentFault

        with suppress(_AgentFault):
            self._breaker.call(guarded)
        # pybreaker takes whatever does not raise for a success. A 4xx or a 429 says nothing of the agent's health.
        self.closes = self._storage.was_reset and (outcomes[0].kind is Kind.SUCCESS or bool(outcomes[0].suspension))
        return outcomes[0]


def _is_not_an_agent_fault(error: BaseException) -> bool:
    return not isinstance(error, _AgentFault)
