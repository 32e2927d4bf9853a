"""One attempt, in a worker: claim the step, call its agent, record the outcome."""

import json
import os
import time

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.model import outcomes
from reach_routing.model.catalog import Catalog
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.policy import sessions
from reach_routing.policy.verdicts import Terms, sent_params
from reach_tasks.ledger.attempts import Claim
from reach_tasks.ledger.records import Progress, TaskView
from reach_tasks.lifecycle import file_rights
from reach_tasks.lifecycle.lease_ids import new_lease
from reach_tasks.lifecycle.settle import Settled, judge, record
from reach_tasks.protocols.call import Call, Failed
from reach_tasks.telemetry.logs import frames, log
from reach_tasks.worker.adapters import adapter_for
from reach_tasks.worker.last_checks import claim_lost, reason_not_to_call
from reach_tasks.worker.pool import Pool
from reach_tasks.worker.versions import Version


def attempt(task_id: str, step_id: str, pool: Pool) -> Settled | Progress:
    """Gives only the task's progress if the step cannot be claimed, as when another worker has it."""
    lease, secret, version = new_lease(pool.agent_id), os.urandom(16).hex(), pool.version
    once = version.at_most_once if version else None
    with pool.holding(lease):
        progress, claim = pool.through_outage(
            lambda: pool.ledger.attempts.claim(task_id, step_id, pool.agent_id, lease, secret, pool.worker, once),
        )
        if claim is None:
            return progress
        task, catalog = progress.task, pool.through_outage(lambda: pool.ledger.fleet.catalog(progress.revision))
        call = pool.through_outage(lambda: _build_call(task, claim, catalog, version))
        pool.leases[lease] = call
        judged = judge(
            task,
            claim.step,
            call.terms,
            catalog,
            lambda: reason_not_to_call(call, claim, catalog, pool) or _call_agent(call, pool),
        )
        agent_ms = round((time.monotonic() - call.began) * 1000, 1)
        pool.through_outage(call.flush_stream)
        return pool.through_outage(lambda: record(task, claim.step, judged, catalog, agent_ms=agent_ms, in_worker=True))


def _build_call(task: TaskView, claim: Claim, catalog: Catalog, version: Version | None) -> Call:
    terms = Terms.of(claim.step, catalog)
    params = sent_params(task, claim.step, terms.offer)  # by the stored card, so that no version drops one unseen
    if version:
        if own := version.own_offer(claim.step.capability or "", catalog):
            terms = Terms.of(claim.step, catalog, own)
        terms.agent_version = version.label
    context: Object = {"session_id": task.session_id, "messages": [], "summary": "", "state": {}}
    if task.session_id:
        context |= sessions.view(task.ledger.sessions.seen_by(task), terms.offer.card)
    context["upstream"] = {name.rpartition("/")[2]: json.loads(text) for name, text in (claim.upstream or {}).items()}
    context["metadata"], context["tenant"] = task.metadata, task.head.tenant
    if task.head.shadow:
        context |= json.loads(task.text("context") or "{}") | {"tenant": task.head.shadow, "shadow": True}
    return Call(task, claim.step, params, context, claim.signing_secret, claim.journal, terms=terms)


def _call_agent(call: Call, pool: Pool) -> Outcome:
    task, step, besides = call.task, call.step, [call.context["upstream"], call.context["state"], call.journal]
    try:
        call.files = file_rights.give(task, step, call.params, besides, call.journal.get("waits", {}))
    except StoreUnavailable as error:  # the step waits outside the slot, and the agent's other work goes on
        return Outcome(Kind.UNSERVED, error.code, error.message, did_not_happen=True, is_excused=True)
    except ReachError as error:
        return Outcome(Kind.REFUSED, "invalid_params", error.message, did_not_happen=True, is_no=True)
    if call.aborted:
        return claim_lost()
    outcome = call.with_unsent_usage(_outcome_of(call))
    try:
        return file_rights.vetted(task, step, outcome)
    except StoreUnavailable:  # the call is over, so its slot is free while its result waits
        with pool.extra_slot():
            return pool.through_outage(lambda: file_rights.vetted(task, step, outcome))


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
