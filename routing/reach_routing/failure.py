"""What follows an attempt that did not succeed: a retry, another agent, a person, or the end."""

from collections.abc import Callable

from reach_routing.fleets.policies import RetryPolicy
from reach_routing.graphs.plans import Node
from reach_routing.graphs.workflows import FailureRule
from reach_routing.orders import HandOver, Order, Reroute, Retry, fail
from reach_routing.outcomes import Kind, Outcome
from reach_routing.steps import History, Step

MOST_LOSSES = 3
LONGEST_WAIT_MS = 86_400_000
_THROTTLED_FACTOR = 4
_MOST_CAUSES = 30


def backoff_ms(policy: RetryPolicy, tries: int, outcome: Outcome, chance: float) -> int:
    """The wait after `tries` failures; `chance` is between 0 and 1."""
    if outcome.retry_after_ms is not None:
        return min(outcome.retry_after_ms, LONGEST_WAIT_MS)
    full: int = (
        policy.backoff_base_ms * 2 ** min(tries - 1, 40) * (_THROTTLED_FACTOR if outcome.kind is Kind.THROTTLED else 1)
    )
    return round(min(full, LONGEST_WAIT_MS) * (1 + chance) / 2)


def after_failure(
    step: Step, node: Node, outcome: Outcome, policy: RetryPolicy, chance: float, may_go_to: Callable[[str], bool]
) -> tuple[Order, History]:
    """A `HandOver` comes back with its `shown` params still to fill in."""
    cause = f"attempt {step.attempts} at {step.agent}: {outcome.cause}"
    history = step.history.but(code=outcome.code, causes=(*step.history.causes, cause)[-_MOST_CAUSES:])
    if step.once and not outcome.did_not_happen:
        return HandOver(reason="outcome_unknown", note=cause), history
    if outcome.kind is Kind.HANDOVER:
        # Asking for a person does not prove that nothing happened, so no later retry may repeat it unseen.
        return HandOver(reason="agent", note=outcome.cause), history.but(happened=step.once)
    if outcome.kind is Kind.LOST:
        history = history.but(losses=history.losses + 1)
        return (Reroute() if history.losses < MOST_LOSSES else fail(node, history.failure)), history

    retryable = outcome.kind in (Kind.RETRYABLE, Kind.THROTTLED)
    index, rule = matching_rule(node, history, retryable, may_go_to)
    if rule:
        history = history.but(rules=(*history.rules, index))
        if rule.fallback_agent:
            return Reroute(), _leave(step, history, outcome).but(sent_to=rule.fallback_agent)
        return HandOver(reason="rule", note=cause), history
    if step.probe and outcome.kind is Kind.RETRYABLE:
        return Reroute(), history
    if retryable and history.tries < policy.max_retries:
        history = history.but(tries=history.tries + 1)
        return Retry(delay_ms=backoff_ms(policy, history.tries, outcome, chance)), history
    return Reroute(), _leave(step, history, outcome)


def matching_rule(
    node: Node, history: History, retryable: bool, may_go_to: Callable[[str], bool]
) -> tuple[int, FailureRule | None]:
    condition = "FAILED_RETRYABLE" if retryable else "FAILED_FINAL"
    for index, rule in enumerate(node.spec.on_fail):
        usable = index not in history.rules and rule.condition in (None, condition)
        if usable and (rule.fallback_agent is None or may_go_to(rule.fallback_agent)):
            return index, rule
    return -1, None


def _leave(step: Step, history: History, outcome: Outcome) -> History:
    """Routing then finds the next agent, or fails the step with every cause."""
    refused = history.refused or outcome.kind is Kind.REFUSED
    return history.but(left=(*history.left, (step.agent, step.capability)), tries=0, failed_over=True, refused=refused)
