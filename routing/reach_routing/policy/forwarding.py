"""A step that its agent hands to another capability. It stays the same step, with its session and its stream."""

from dataclasses import replace

from reach_routing.common.errors import ReachError, suggest
from reach_routing.fleet.access import Caller
from reach_routing.model.catalog import Catalog
from reach_routing.model.orders import Forward
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Forwarded, History, Step, Task
from reach_routing.policy import doubt


def vetted(task: Task, step: Step, outcome: Outcome, catalog: Catalog) -> Outcome:
    """Resolves a forward's capability. A forward that is not allowed becomes a final failure."""
    if outcome.forward_to is None:
        return outcome
    agent_id, capability = step.agent or "", catalog.canonical(outcome.forward_to)
    card = catalog.cards.get(agent_id)
    caller = Caller(name=agent_id, role="agent", may_call=tuple(card.may_call if card else ()))
    try:
        caller.check_calls([capability])
        if capability not in catalog.offers:
            hint = suggest(capability, filter(caller.may, catalog.offers))
            raise ReachError("capability_not_found", f"it forwards to {capability!r}, which no agent offers{hint}")
        if task.hops_left <= len(step.history.forwards):
            path = " → ".join([*task.callers, *(each.agent for each in step.history.forwards), agent_id, capability])
            raise ReachError("max_hop_exceeded", f"too many calls and forwards in a row (REACH_MAX_HOPS): {path}")
    except ReachError as error:
        return replace(outcome, kind=Kind.REFUSED, code=error.code, cause=error.message, is_no=True, forward_to=None)
    return replace(outcome, forward_to=capability)


def forward(step: Step, outcome: Outcome) -> tuple[Forward, History]:
    """The step starts afresh, and never goes back: not even `reach retry` runs the agent that forwarded it."""
    old, capability = step.history, outcome.forward_to or ""
    once = step.capability if step.once or doubt.may_have_happened(step) else None
    history = History(
        forwards=(*old.forwards, Forwarded(agent=step.agent or "", to=capability, after_once=once)),
        warnings=(*old.warnings, *outcome.warnings),
        width=old.width,
    )
    return Forward(capability=capability, shown=outcome.result_text), history
