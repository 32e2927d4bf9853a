"""Starting, watching and ending rollouts. Each move is a revision of the fleet."""

import os
from collections.abc import Callable
from dataclasses import replace

from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.payload import Object
from reach_routing.model.catalog import Catalog
from reach_routing.model.usage import MICROS
from reach_routing.rollouts import rollouts
from reach_routing.rollouts.comparison import FAULTS
from reach_routing.rollouts.evidence import PROOF, SIGNS, Evidence, Tally, broke_down_alone
from reach_routing.rollouts.rollouts import Proposal, Rollout
from reach_routing.selection.router import OUTAGES
from reach_tasks.fleet import learning
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.fleet import Stored
from reach_tasks.telemetry.logs import log

#: How many of an agent's latest attempts lua/health.lua gives.
_MOST_RECENT = 200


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
    """Advance or roll back, as the evidence says. The sweeper calls this, so any live worker or gateway does it."""
    for rollout in ledger.fleet.fresh_and_stored()[1].rollouts.values():
        if not rollout.is_running:
            continue
        if rollout.is_shadow:
            _tend_shadow(ledger, rollout)
            continue
        evidence = learning.evidence(ledger, rollout)
        if (ruling := evidence.ruling(rollout)) == "roll_back":
            fault = evidence.worst_sign if evidence.strength >= PROOF else "cost"
            _move(ledger, rollout, rollout.but(state="rolled_back", reason=FAULTS[fault]))
        elif evidence.candidate.signals.keys() & {"error", "invalid_result"} and _has_broken_down(ledger, rollout):
            _move(
                ledger,
                rollout,
                rollout.but(state="rolled_back", reason="its breaker opened while the incumbents worked"),
            )
        elif ruling == "advance":
            _move(ledger, rollout, rollout.advanced())


def _tend_shadow(ledger: Ledger, rollout: Rollout) -> None:
    catalog, comparison = ledger.fleet.catalog(), ledger.comparisons.read(rollout.id) or rollout.comparison()
    if rollout.candidate not in catalog.offers.get(rollout.capability, ()):
        reason = "it no longer offers the capability"
    elif rollout.capability in catalog.at_most_once:
        reason = "the capability became at_most_once, and cannot be copied"
    elif (ruling := comparison.ruling(rollout.window)) == "roll_back":
        reason = FAULTS[comparison.worst()[0]]
    else:
        if ruling == "advance":
            _move(ledger, rollout, rollout.advanced())
        return
    _move(ledger, rollout, rollout.but(state="rolled_back", reason=reason))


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
    rollout = _as_it_stands(rollout, ledger.fleet.catalog())
    shown = rollout.model_dump(include={"capability", "candidate", "state", "steps", "stage", "window", "cost_factor"})
    comparison = ledger.comparisons.read(rollout.id) or rollout.comparison()
    compared, needed = evidence.progress(rollout)
    if rollout.shadow and not rollout.has_passed_shadow:
        compared, needed = comparison.compared, comparison.needed(rollout.window)
    return shown | {
        "rollout_id": rollout.id,
        "reason": _hold_up(ledger, rollout) if rollout.is_running else rollout.reason,
        "incumbents": list(rollout.incumbents),
        "share": rollout.share,
        "shadow": rollout.is_shadow,
        "shadow_percent": rollout.shadow,
        "passed_shadow": rollout.has_passed_shadow,
        "comparison": ledger.comparisons.summary(comparison) if rollout.shadow else None,
        "compared": compared,
        "needed": needed if compared >= rollout.window else rollout.window,
        "evidence": _evidence(evidence),
    }


def _as_it_stands(rollout: Rollout, catalog: Catalog) -> Rollout:
    """The verdict stays stored, since one more revision may bring its route back."""
    if rollout.is_undone_in(catalog):
        return rollout.but(state="rolled_back", reason="a later revision undid its promotion")
    route = catalog.plain_route(rollout.capability)
    if rollout.state != "promoted" or (route and route.targets == rollout.route.targets):
        return rollout
    return rollout.but(reason=f"{rollout.reason}; a later revision has changed its route")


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
        means = {
            "mean_ms": successes and round(tally.success_ms / successes, 1),
            "mean_cost_usd": successes and round(tally.costs.mean) / MICROS,
        }
        return {"attempts": tally.attempts, **signals, **means}

    return {
        "candidate": counts(evidence.candidate),
        "incumbent": counts(evidence.incumbent),
        "against": {sign: round(sum(evidence.bets.get(sign, ())), 2) for sign in SIGNS},
        "strength": round(evidence.strength, 2),
        "rolls_back_at": PROOF,
    }
