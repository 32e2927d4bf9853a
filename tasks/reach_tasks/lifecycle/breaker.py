"""An agent's circuit breaker: pybreaker decides, and the ledger holds the state for all workers.

The claim script has already let the attempt through (it alone can count half-open probes atomically),
so the breaker is told the outcome afterwards and never makes one call wait for another.
"""

from contextlib import suppress
from datetime import datetime
from functools import partial

from pybreaker import STATE_CLOSED, STATE_HALF_OPEN, STATE_OPEN, CircuitBreaker, CircuitBreakerStorage

from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.policies import BreakerPolicy
from reach_routing.model.steps import Step
from reach_tasks.ledger.records import TaskView


class _AgentFault(Exception):
    pass


class _LedgerStorage(CircuitBreakerStorage):
    """One attempt's window on the breaker. A reset rides along with the result, so a success costs no round trip."""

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
            self._tell("open")

    @property
    def counter(self) -> int:
        return self._failures

    def increment_counter(self) -> None:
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
        """Redis's clock says when, not this worker's."""


def report(task: TaskView, step: Step, outcome: Outcome, policy: BreakerPolicy) -> bool:
    """Tell the breaker how an attempt went. True if that closes it, or keeps it closed."""
    if not outcome.blames_agent and not (step.probe and outcome.kind is Kind.SUCCESS):
        return outcome.kind is Kind.SUCCESS  # a closed breaker has nothing to decide

    def replay() -> None:
        if outcome.blames_agent:
            raise _AgentFault

    storage = _LedgerStorage(task, step)
    with suppress(_AgentFault):
        CircuitBreaker(policy.failure_threshold, state_storage=storage, throw_new_error_on_trip=False).call(replay)
    return storage.was_reset
