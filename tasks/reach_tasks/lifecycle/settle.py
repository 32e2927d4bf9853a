"""Recording an outcome: the one way an attempt ends, whether a worker, the gateway or the sweeper learns of it."""

from dataclasses import dataclass

from reach_routing.model.cards import CONTROL
from reach_routing.model.catalog import Catalog
from reach_routing.model.observations import Observation, signal_of
from reach_routing.model.orders import End, Order, Retry
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Status, Step
from reach_routing.policy import sessions
from reach_routing.policy.verdicts import Terms, sent_params, verdict
from reach_tasks.ledger.attempts import Ending
from reach_tasks.ledger.records import Progress, TaskView
from reach_tasks.lifecycle import breaker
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


def settle(
    task: TaskView,
    step: Step,
    outcome: Outcome,
    catalog: Catalog,
    terms: Terms | None = None,
    *,
    agent_ms: float | None = None,
    if_expired: bool = False,
) -> Settled:
    """Only the attempt's own worker gives `terms`."""
    in_worker, terms = terms is not None, terms or Terms.of(step, catalog)
    card, writes = terms.offer.card, None
    if outcome.kind is Kind.SUCCESS:
        outcome = outcome.with_whole_characters()
    if task.session_id and outcome.kind is Kind.SUCCESS and not outcome.planned:
        writes = _session_writes(task, step, terms, outcome)
    order, outcome = verdict(task, step, terms, outcome, catalog, settings())
    if in_worker and isinstance(order, Retry) and order.delay_ms <= LONGEST_COUNTDOWN_MS:
        order.grace_ms = _COUNTDOWN_GRACE_MS
    succeeded = isinstance(order, End) and order.status == Status.SUCCEEDED
    ending = Ending(
        label=terms.offer.capability.name if step.capability in catalog.offers or card is CONTROL else "other",
        agent_ms=agent_ms,
        agent_version=terms.agent_version,
        closes_breaker=breaker.report(task, step, outcome, catalog.breaker_policy(card)),
        session=writes if succeeded else None,
        if_expired=if_expired,
        observation=None if if_expired else _observation(step, outcome, catalog),
    )
    progress = task.ledger.attempts.finish(task, step, order, outcome, ending)
    if progress.recorded and isinstance(order, End) and order.result is not None:
        task.known[f"result:{step.id}"] = order.result
    tracing.attempt_ended(progress, step, outcome, agent_ms)
    log.info(
        "attempt ended" if progress.recorded else "stale attempt dropped",
        trace_id=task.head.trace_id,
        task_id=task.id,
        step_id=step.id,
        agent_id=step.agent,
        attempt=step.attempts,
        outcome=outcome.kind.value if outcome.kind in (Kind.SUCCESS, Kind.DEFERRED) else outcome.code,
        agent_ms=agent_ms,
    )
    return Settled(progress, order, outcome)


def _observation(step: Step, outcome: Outcome, catalog: Catalog) -> Observation | None:
    """Only a first attempt is a fair sample: retries and fallbacks get the hard cases."""
    is_first = step.attempts == 1 and outcome.kind is not Kind.UNSERVED
    if is_first and (step.history.trial or step.capability in catalog.adaptive):
        return Observation(step.capability or "", step.agent or "", signal_of(outcome), step.history.trial)
    return None


def _session_writes(task: TaskView, step: Step, terms: Terms, outcome: Outcome) -> sessions.Writes | None:
    # The items of a fan-out and the calls between agents are not turns of the conversation.
    asked = None if "]" in step.id or task.callers else task.text("request") or sent_params(task, step, terms.offer)
    try:
        writes, warnings = sessions.writes(
            task.ledger.sessions.seen_by(task), terms.offer.card, outcome, task.id, asked, settings()
        )
    except (ValueError, TypeError, RecursionError):  # not JSON: the verdict will say where
        return None
    outcome.warnings = (*outcome.warnings, *warnings)
    return writes
