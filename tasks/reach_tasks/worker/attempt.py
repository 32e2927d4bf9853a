"""One attempt, in a worker: claim the step, call its agent, record the outcome."""

import json
import os
import time
from collections.abc import Callable
from typing import TypeVar

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.model import outcomes
from reach_routing.model.catalog import Catalog
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.policy import sessions, shadow
from reach_routing.policy.verdicts import Terms, sent_params
from reach_tasks import event_loop
from reach_tasks.ledger.attempts import Claim
from reach_tasks.ledger.records import Progress, TaskView
from reach_tasks.lifecycle import file_rights
from reach_tasks.lifecycle.lease_ids import new_lease
from reach_tasks.lifecycle.settle import Settled, judge, record
from reach_tasks.protocols.call import Call, Failed
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import frames, log
from reach_tasks.worker.adapters import adapter_for
from reach_tasks.worker.pool import Pool
from reach_tasks.worker.versions import Version

T = TypeVar("T")
_DURABLE_SOON_S = 3


def attempt(task_id: str, step_id: str, pool: Pool) -> Settled | Progress:
    """Gives just the task's progress when the step is not this worker's to run."""
    lease, secret, version = new_lease(pool.agent_id), os.urandom(16).hex(), pool.version
    once = version.at_most_once if version else None
    with pool.holding(lease):
        progress, claim = _patiently(
            pool,
            lambda: pool.ledger.attempts.claim(task_id, step_id, pool.agent_id, lease, secret, pool.worker, once),
        )
        if claim is None:
            return progress
        task, catalog = progress.task, _patiently(pool, lambda: pool.ledger.fleet.catalog(progress.revision))
        call = _patiently(pool, lambda: _call(task, claim, catalog, version))
        pool.leases[lease] = call
        judged = judge(
            task,
            claim.step,
            call.terms,
            catalog,
            lambda: _objection(call, claim, catalog, pool) or _call_agent(call, pool),
        )
        agent_ms = round((time.monotonic() - call.began) * 1000, 1)
        _patiently(pool, call.flush_stream)
        return _patiently(pool, lambda: record(task, claim.step, judged, catalog, agent_ms=agent_ms, in_worker=True))


def _call(task: TaskView, claim: Claim, catalog: Catalog, version: Version | None) -> Call:
    terms = Terms.of(claim.step, catalog)
    params = sent_params(task, claim.step, terms.offer)  # by the stored card, so that no version drops one unseen
    if version:
        terms = Terms.of(claim.step, catalog, version.own_offer(claim.step.capability or "", catalog))
        terms.agent_version = version.label
    context: Object = {"session_id": task.session_id, "messages": [], "summary": "", "state": {}}
    if task.session_id:
        context |= sessions.view(task.ledger.sessions.seen_by(task), terms.offer.card)
    context["upstream"] = {name.rpartition("/")[2]: json.loads(text) for name, text in (claim.upstream or {}).items()}
    context["metadata"], context["tenant"] = task.metadata, task.head.tenant
    if task.head.shadow:
        context |= json.loads(task.text("context") or "{}") | {"tenant": task.head.shadow, "shadow": True}
    return Call(task, claim.step, params, context, claim.signing_secret, claim.journal, terms=terms)


def _objection(call: Call, claim: Claim, catalog: Catalog, pool: Pool) -> Outcome | None:
    """A reason not to make the call after all."""
    step = claim.step
    if claim.upstream is None:
        cause = settings().refusal("max_gather_bytes", "the results gathered for one join").message
        return Outcome(Kind.REFUSED, "too_large", cause, did_not_happen=True)
    if step.once and call.task.head.shadow:  # it was marked after the step was routed, or only by this worker's class
        return Outcome(
            Kind.REFUSED, shadow.REFUSED, shadow.never_once(step.capability), did_not_happen=True, is_no=True
        )
    is_named = step.node_in(call.task.plan).agent_id is not None
    if pool.version:
        is_guess = is_named and not call.stand_in and step.agent not in catalog.offers.get(step.capability or "", ())
        tool, params = (call.stand_in, None) if call.stand_in else (step.capability or "", call.params)
        if is_guess:
            return Outcome(Kind.REFUSED, cause=f"{step.agent} has no tool {tool}", did_not_happen=True)
        if unserved := pool.version.objection(tool, params):
            return unserved
    elif step.agent not in catalog.offers.get(step.capability or "", ()) and not is_named:
        return Outcome(Kind.LOST, "agent_unavailable", "it no longer offers this capability", did_not_happen=True)
    if (step.once or claim.wait_ms) and not _is_held_after_waiting(call, claim, pool):
        return _claim_lost()
    return None


def _claim_lost() -> Outcome:
    return Outcome(Kind.LOST, "worker_lost", "its claim did not last", did_not_happen=True)


def _is_held_after_waiting(call: Call, claim: Claim, pool: Pool) -> bool:
    """Its task may be cancelled or expire while it waits for its turn under a rate limit, or for Redis's disk."""
    turn = time.monotonic() + claim.wait_ms / 1000
    if call.step.once:
        _await_durability(call, pool)
    event_loop.sleep(max(turn - time.monotonic(), 0))
    _, [step] = _patiently(pool, lambda: call.task.ledger.tasks.with_steps(call.task.id, [call.step.id]))
    return step.lease == call.step.lease and not call.aborted


def _await_durability(call: Call, pool: Pool) -> None:
    """If Redis forgot the claim of an at-most-once call, the call would be made again."""
    began, warned = time.monotonic(), False
    while not call.aborted and not _patiently(pool, call.task.ledger.server.is_durable):
        if time.monotonic() > began + _DURABLE_SOON_S and not warned:
            log.warning("an at-most-once step waits for Redis's disk or replica", task_id=call.task.id)
            warned = True
        event_loop.sleep(0.002)


def _call_agent(call: Call, pool: Pool) -> Outcome:
    task, step, besides = call.task, call.step, [call.context["upstream"], call.context["state"], call.journal]
    try:
        call.files = file_rights.give(task, step, call.params, besides)
    except StoreUnavailable as error:  # the step waits outside the slot, and the agent's other work goes on
        return Outcome(Kind.UNSERVED, error.code, error.message, did_not_happen=True, is_excused=True)
    except ReachError as error:
        return Outcome(Kind.REFUSED, "invalid_params", error.message, did_not_happen=True, is_no=True)
    if call.aborted:
        return _claim_lost()
    outcome = call.with_unsent_usage(_outcome_of(call))
    try:
        return file_rights.vetted(task, step, outcome)
    except StoreUnavailable:  # the call is over, so its slot is free while its result waits
        with pool.extra_slot():
            return _patiently(pool, lambda: file_rights.vetted(task, step, outcome))


def _outcome_of(call: Call) -> Outcome:
    try:
        return adapter_for(call.card)(call)
    except Failed as failed:
        return failed.outcome
    except StoreUnavailable as error:
        return outcomes.lost(error.message)
    except ReachError as error:
        return Outcome(Kind.FINAL, cause=error.message, did_not_happen=True)
    except Exception as error:
        log.error("the call raised", task_id=call.task.id, trace_id=call.task.head.trace_id, **frames(error))
        return Outcome(Kind.RETRYABLE, cause=f"{type(error).__name__}: {error}"[:300].encode(errors="replace").decode())


def _patiently(pool: Pool, action: Callable[[], T]) -> T:
    """Outlast a Redis outage, so that a result in hand is not lost to it. Every action here is safe to repeat."""
    while True:
        try:
            return action()
        except StoreUnavailable:
            if pool.has_given_up:
                raise
            event_loop.sleep(0.2)
