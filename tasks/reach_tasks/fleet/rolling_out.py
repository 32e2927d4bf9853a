"""Starting, watching and ending rollouts. Each move is a revision of the fleet."""

import os
from collections.abc import Callable
from dataclasses import replace

from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.payload import Object
from reach_routing.model.catalog import Catalog
from reach_routing.rollouts import rollouts
from reach_routing.rollouts.judge import PROOF, Evidence, Tally, broke_down_alone
from reach_routing.rollouts.rollouts import Proposal, Rollout
from reach_routing.selection.router import OUTAGES
from reach_tasks.fleet import learning
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.fleet import Stored
from reach_tasks.telemetry.logs import log

#: How many of an agent's latest attempts lua/health.lua gives.
_MOST_RECENT = 200
_FAULTS = {
    "error": "it failed more often than the incumbents",
    "invalid_result": "it gave more invalid results than the incumbents",
    "handover": "it asked for a person more often than the incumbents",
    "bad": "it got more bad feedback than the incumbents",
    "slow": "it was slower than the incumbents",
}


def start(ledger: Ledger, proposal: Proposal, author: str) -> Object:
    rollout_id = os.urandom(6).hex()
    action = f"start the rollout of {proposal.candidate} for {proposal.capability}"
    _store(
        ledger, lambda stored, catalog: rollouts.begin(proposal, catalog, stored.rollouts, rollout_id), author, action
    )
    return status(ledger, proposal.capability)


def abort(ledger: Ledger, capability: str, author: str, rollout_id: str | None = None) -> Object:
    """With `rollout_id`, no other rollout is aborted."""

    def aborted(stored: Stored, catalog: Catalog) -> Rollout:
        rollout = _find(stored, catalog.canonical(capability))
        if rollout_id not in (None, rollout.id):
            cause = f"that rollout is over; the latest for {capability} is another, of {rollout.candidate}"
            raise ReachError("stale_revision", f"{cause}, and was left alone")
        if not rollout.is_running:
            raise ReachError("rollout_not_found", f"the rollout for {capability} has already ended as {rollout.state}")
        return rollout.but(state="rolled_back", reason=f"{author} aborted it")

    _store(ledger, aborted, author, f"abort the rollout for {capability}")
    return status(ledger, capability)


def tend(ledger: Ledger) -> None:
    """Do what the judge says. The sweeper calls this, so any live worker or gateway advances a rollout."""
    for rollout in ledger.fleet.fresh_and_stored()[1].rollouts.values():
        if not rollout.is_running:
            continue
        evidence = learning.evidence(ledger, rollout)
        if (ruling := evidence.ruling(rollout)) == "roll_back":
            _move(ledger, rollout, rollout.but(state="rolled_back", reason=_FAULTS[evidence.worst_sign]))
        elif evidence.candidate.signals.keys() & {"error", "invalid_result"} and _has_broken_down(ledger, rollout):
            _move(
                ledger,
                rollout,
                rollout.but(state="rolled_back", reason="its breaker opened while the incumbents worked"),
            )
        elif ruling == "advance":
            _move(ledger, rollout, rollout.advanced())


def _has_broken_down(ledger: Ledger, rollout: Rollout) -> bool:
    if ledger.agents.health([rollout.candidate])[rollout.candidate].outage != "breaker_open":
        return False
    health = ledger.agents.states([rollout.candidate, *rollout.incumbents])
    incumbents = [health[agent_id].recent_attempts() for agent_id in rollout.incumbents]
    return broke_down_alone(health[rollout.candidate].recent_attempts(), incumbents, _MOST_RECENT)


def _move(ledger: Ledger, judged: Rollout, moved: Rollout) -> None:
    what = f"to {moved.share:g}%" if moved.is_running else f"{moved.state.replace('_', ' ')}: {moved.reason}"
    action = f"{moved.candidate} for {moved.capability} {what}"
    _store(
        ledger, lambda stored, _: moved if stored.rollouts.get(judged.capability) == judged else None, "rollout", action
    )
    log.info("rollout moved", capability=moved.capability, agent_id=moved.candidate, state=moved.state, to=moved.share)


def _store(ledger: Ledger, make: Callable[[Stored, Catalog], Rollout | None], author: str, action: str) -> None:
    def edit(stored: Stored, revision: int) -> Stored:
        catalog = Catalog(stored.fleet)
        if (rollout := make(stored, catalog)) is None:
            return stored
        fleet = rollouts.with_route(stored.fleet, rollout, catalog)
        return replace(stored, fleet=fleet, rollouts=stored.rollouts | {rollout.capability: rollout})

    ledger.fleet.change(edit, author, action)


def _find(stored: Stored, capability: str) -> Rollout:
    if capability not in stored.rollouts:
        hint = suggest(capability, stored.rollouts) or "; start one with `reach rollout start`"
        raise ReachError("rollout_not_found", f"there has been no rollout for {capability[:200]!r}{hint}")
    return stored.rollouts[capability]


def status(ledger: Ledger, capability: str) -> Object:
    catalog, stored = ledger.fleet.fresh_and_stored()
    return _report(ledger, _find(stored, catalog.canonical(capability)))


def statuses(ledger: Ledger) -> list[Object]:
    return [_report(ledger, rollout) for _, rollout in sorted(ledger.fleet.fresh_and_stored()[1].rollouts.items())]


def _report(ledger: Ledger, rollout: Rollout) -> Object:
    evidence = learning.evidence(ledger, rollout)
    shown = rollout.model_dump(include={"capability", "candidate", "state", "steps", "stage", "window"})
    return shown | {
        "rollout_id": rollout.id,
        "reason": _hold_up(ledger, rollout) if rollout.is_running else rollout.reason,
        "incumbents": list(rollout.incumbents),
        "share": rollout.share,
        "compared": evidence.compared if evidence.stage == rollout.stage else 0,
        "evidence": _evidence(evidence),
    }


def _hold_up(ledger: Ledger, rollout: Rollout) -> str:
    """With one side down there is nothing to compare, and a candidate is never promoted unjudged."""
    health = ledger.agents.health([rollout.candidate, *rollout.incumbents])
    for side in ([rollout.candidate], list(rollout.incumbents)):
        down = [f"{agent_id}: {OUTAGES[outage]}" for agent_id in side if (outage := health[agent_id].outage)]
        if len(down) == len(side):
            return f"on hold until both sides work ({'; '.join(down)})"
    return ""


def _evidence(evidence: Evidence) -> Object:
    def counts(tally: Tally) -> Object:
        signals = {name: tally.signals.get(name, 0) for name in ("error", "invalid_result", "handover", "good", "bad")}
        successes = tally.signals.get("success")
        return {"attempts": tally.attempts, **signals, "mean_ms": successes and round(tally.success_ms / successes, 1)}

    return {
        "candidate": counts(evidence.candidate),
        "incumbent": counts(evidence.incumbent),
        "against": {sign: round(sum(evidence.bets.get(sign, ())), 2) for sign in _FAULTS},
        "strength": round(evidence.strength, 2),
        "rolls_back_at": PROOF,
    }
