"""The checks between claiming a step and calling its agent."""

import time

from reach_routing.model.catalog import Catalog
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.policy import shadow
from reach_tasks import event_loop
from reach_tasks.ledger.attempts import Claim
from reach_tasks.protocols.call import Call
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import log
from reach_tasks.worker.pool import Pool

_DURABLE_SOON_S = 3


def reason_not_to_call(call: Call, claim: Claim, catalog: Catalog, pool: Pool) -> Outcome | None:
    """The outcome to record instead, if the call must not be made."""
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
    if (step.once or claim.wait_ms) and not _is_still_leased(call, claim, pool):
        return claim_lost()
    return None


def claim_lost() -> Outcome:
    return Outcome(Kind.LOST, "worker_lost", "its claim did not last", did_not_happen=True)


def _is_still_leased(call: Call, claim: Claim, pool: Pool) -> bool:
    """Waits for its turn under a rate limit, and for Redis's disk. Its task may be cancelled or expire meanwhile."""
    turn = time.monotonic() + claim.wait_ms / 1000
    if call.step.once:
        _await_durability(call, pool)
    event_loop.sleep(max(turn - time.monotonic(), 0))
    _, [step] = pool.through_outage(lambda: call.task.ledger.tasks.with_steps(call.task.id, [call.step.id]))
    return step.lease == call.step.lease and not call.aborted


def _await_durability(call: Call, pool: Pool) -> None:
    """If Redis forgot the claim of an at-most-once call, the call would be made again."""
    began, warned = time.monotonic(), False
    while not call.aborted and not pool.through_outage(call.task.ledger.server.is_durable):
        if time.monotonic() > began + _DURABLE_SOON_S and not warned:
            log.warning("an at-most-once step waits for Redis's disk or replica", task_id=call.task.id)
            warned = True
        event_loop.sleep(0.002)
