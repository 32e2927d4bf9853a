"""Whether an at-most-once call may have happened. Every path that could send it again asks here."""

from collections.abc import Iterable

from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import FINAL, History, Status, Step


def may_have_happened(step: Step) -> bool:
    """Once true it stays true: no later answer proves that an earlier attempt had no effect."""
    is_unsettled = step.handover is not None and step.handover.reason == "outcome_unknown"
    return step.history.in_doubt or step.history.happened or is_unsettled


def already_happened(step: Step) -> bool:
    """The call is known to have succeeded, and its agent is not asking anything more about it."""
    return step.history.happened and not (step.handover and step.handover.reason == "agent")


def may_send(step: Step) -> bool:
    """A call that may have happened is sent again only after a person resumes it, and once for each resume."""
    return not may_have_happened(step) or step.history.resumed


def after_attempt(step: Step, outcome: Outcome) -> Step:
    """The step, with its history updated to say whether this attempt may have had its effect."""
    history = step.history
    # An agent that asks for a person may have acted first.
    if step.once and (outcome.kind in (Kind.SUCCESS, Kind.HANDOVER) or not outcome.did_not_happen):
        history = history.but(in_doubt=True, happened=history.happened or outcome.kind is Kind.SUCCESS)
        history = history.but(stays_with=(step.agent, step.capability))
    was_not_taken_up = outcome.kind in (Kind.THROTTLED, Kind.UNSERVED) and outcome.did_not_happen
    if history.resumed and not was_not_taken_up:
        history = history.but(resumed=False)
    return step if history is step.history else step.model_copy(update={"history": history})


def carried_over(step: Step, fresh: History, *, resumed: bool) -> History:
    """Copies the record of a call that may have happened into `fresh`, the history after a resume or a retry."""
    if not may_have_happened(step):
        return fresh
    stays_with = step.history.stays_with or (step.agent and (step.agent, step.capability)) or None
    return fresh.but(in_doubt=True, happened=step.history.happened, stays_with=stays_with, resumed=resumed)


def after_resume(step: Step) -> History:
    """The history of a resumed step: fresh retries, and permission to send it once more."""
    old = step.history
    fresh = History(
        prepared=True, approved=True, rules=old.rules, causes=old.causes, warnings=old.warnings, width=old.width
    )
    if old.forwards:
        fresh = fresh.but(forwards=old.forwards)
    if old.sent_to and old.sent_to == step.agent:
        fresh = fresh.but(sent_to=old.sent_to)
    return carried_over(step, fresh, resumed=True)


def has_served(step: Step, capability: str) -> bool:
    """Whether this at-most-once capability has run for the step, and then forwarded it."""
    return any(each.after_once == capability for each in step.history.forwards)


def could_repeat(earlier_calls: Iterable[Step]) -> bool:
    """Whether any of these calls has had its effect, may have had it, or may yet."""
    return any(
        any(each.after_once for each in step.history.forwards)
        or step.status == Status.SUCCEEDED
        or step.status not in (*FINAL, Status.SKIPPED)
        or may_have_happened(step)
        for step in earlier_calls
    )
