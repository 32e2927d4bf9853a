"""Recording an outcome: the one way an attempt ends, whether a worker, the gateway or the sweeper learns of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import encode
from reach_routing.model.cards import CONTROL
from reach_routing.model.catalog import Catalog
from reach_routing.model.observations import Observation, signal_of
from reach_routing.model.orders import End, Forward, Order, Retry
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Status, Step
from reach_routing.policy import forwarding, sessions, shadow
from reach_routing.policy.verdicts import Terms, checked, sent_params, verdict
from reach_tasks.ledger.attempts import Ending
from reach_tasks.ledger.records import Progress, TaskView
from reach_tasks.lifecycle import file_rights, shadowing
from reach_tasks.lifecycle.breaker import Breaker
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing
from reach_tasks.telemetry.logs import log

#: Celery keeps a countdown in a worker's memory, so only a short backoff travels as one. The sweeper times the rest.
LONGEST_COUNTDOWN_MS = 5000
_COUNTDOWN_GRACE_MS = 1000


@dataclass(slots=True)
class Settled:
    progress: Progress
    order: Order
    outcome: Outcome


@dataclass(slots=True)
class Judged:
    """An outcome whose result has been validated, and which the circuit breaker has counted."""

    outcome: Outcome
    terms: Terms
    closes_breaker: bool


def settle(task: TaskView, step: Step, outcome: Outcome, catalog: Catalog, *, if_expired: bool = False) -> Settled:
    """Judges and records an outcome that no worker is waiting for: a deferred reply, a timeout or a lost lease."""
    outcome = file_rights.vetted(task, step, outcome)
    judged = judge(task, step, Terms.of(step, catalog), catalog, lambda: outcome)
    return record(task, step, judged, catalog, if_expired=if_expired)


def judge(task: TaskView, step: Step, terms: Terms, catalog: Catalog, dispatch: Callable[[], Outcome]) -> Judged:
    """Runs `dispatch` inside the agent's circuit breaker, and validates its result."""
    if task.head.shadow and not step.probe:  # a shadow copy must not affect the breaker that real work uses
        return Judged(checked(step, dispatch(), terms.offer, settings()), terms, closes_breaker=False)
    guard = Breaker(task, step, catalog.breaker_policy(terms.offer.card))
    outcome = guard.call(lambda: checked(step, _excused(task, step, dispatch()), terms.offer, settings()))
    return Judged(outcome, terms, guard.closes)


def _excused(task: TaskView, step: Step, outcome: Outcome) -> Outcome:
    """A timeout or a loss is not a failure if the attempt was waiting on a suspended call, or made new checkpoints."""
    if not outcome.is_unanswered or outcome.is_excused or step.once or outcome.remote or step.remote:
        return outcome
    with suppress(StoreUnavailable):
        excuse = task.ledger.journals.excuse(task.id, step.id)
        if excuse.call and outcome.code == "agent_timeout":
            return Outcome(Kind.SUSPENDED, awaited_call=excuse.call)
        if excuse.advanced and outcome.kind is not Kind.FINAL:  # `retry_on_timeout: false` makes it final
            return replace(outcome, is_excused=True)
    return outcome


def record(
    task: TaskView,
    step: Step,
    judged: Judged,
    catalog: Catalog,
    *,
    agent_ms: float | None = None,
    in_worker: bool = False,
    if_expired: bool = False,
) -> Settled:
    """Decides the step's next order, and stores it with the outcome in one script. Safe to repeat."""
    outcome, terms, writes = forwarding.vetted(task, step, judged.outcome, catalog), judged.terms, None
    meta, outcome = _kept_meta(outcome)
    card = terms.offer.card
    if task.session_id and outcome.kind is Kind.SUCCESS and not outcome.planned:
        writes, outcome = _session_writes(task, step, terms, outcome)
    if task.head.shadow and step.node_in(task.plan).agent_id:  # no retry: only first attempts are compared
        terms = replace(terms, policy=terms.policy.model_copy(update={"max_retries": 0}))
    order = verdict(task, step, terms, outcome, catalog)
    if task.head.shadow:
        order = shadow.confined(order, task, step, catalog)
    order.meta = meta
    if in_worker and isinstance(order, Retry) and order.delay_ms <= LONGEST_COUNTDOWN_MS:
        order.grace_ms = _COUNTDOWN_GRACE_MS
    succeeded = isinstance(order, End) and order.status == Status.SUCCEEDED
    ending = Ending(
        label=terms.offer.capability.name if step.capability in catalog.offers or card is CONTROL else "other",
        agent_ms=agent_ms,
        agent_version=terms.agent_version,
        closes_breaker=judged.closes_breaker,
        session=writes if succeeded or isinstance(order, Forward) else None,
        if_expired=if_expired,
        observation=None if if_expired or task.head.shadow else _observation(step, outcome, catalog),
        drawn=shadowing.drawn(task, step, outcome, catalog) if catalog.shadows else None,
    )
    progress = task.ledger.attempts.finish(task, step, order, outcome, ending)
    if progress.recorded and isinstance(order, End) and order.result is not None:
        task.known[f"result:{step.id}"] = order.result
    if isinstance(order, Forward):
        task.forget(f"shown:{step.id}")
    tracing.attempt_ended(progress, step, outcome, agent_ms)
    log.info(
        "attempt ended" if progress.recorded else "stale attempt dropped",
        trace_id=task.head.trace_id,
        task_id=task.id,
        step_id=step.id,
        agent_id=step.agent,
        attempt=step.attempts,
        outcome=outcome.kind.value if outcome.kind in (Kind.SUCCESS, Kind.DEFERRED, Kind.SUSPENDED) else outcome.code,
        agent_ms=agent_ms,
    )
    return Settled(progress, order, outcome)


def _kept_meta(outcome: Outcome) -> tuple[str | None, Outcome]:
    """The reply's `meta` as JSON. If it cannot be stored, the outcome gets a warning and keeps its result."""
    try:
        return None if outcome.meta is None else encode(outcome.meta, "meta", settings()), outcome
    except ReachError as error:
        return None, replace(outcome, warnings=(*outcome.warnings, f"its reply's meta was dropped: {error.message}"))


def _observation(step: Step, outcome: Outcome, catalog: Catalog) -> Observation | None:
    """Only a first attempt is a fair sample: retries and fallbacks get the hard cases."""
    is_first = step.attempts == 1 and outcome.kind not in (Kind.UNSERVED, Kind.SUSPENDED) and not outcome.is_excused
    if is_first and (step.history.trial or step.capability in catalog.adaptive):
        return Observation(step.capability or "", step.agent or "", signal_of(outcome), step.history.trial)
    return None


def _session_writes(task: TaskView, step: Step, terms: Terms, outcome: Outcome) -> tuple[sessions.Writes, Outcome]:
    # The items of a fan-out and the calls between agents are not turns of the conversation, nor is a forward.
    asked: object = None
    if not ("]" in step.id or task.callers or outcome.forward_to):
        first_params = task.params(step.id) if step.history.forwards else sent_params(task, step, terms.offer)
        asked = task.text("request") or first_params
    session = task.ledger.sessions.seen_by(task)
    writes, warnings = sessions.writes(session, terms.offer.card, outcome, task.id, asked, settings())
    return writes, replace(outcome, warnings=(*outcome.warnings, *warnings))
