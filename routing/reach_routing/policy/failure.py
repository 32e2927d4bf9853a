"""What follows an attempt that did not succeed: a wait, a retry, another agent, a person, or the end."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reach_routing.model.orders import HandOver, Order, Reroute, Retry, fail
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.plans import Node
from reach_routing.model.policies import RetryPolicy
from reach_routing.model.steps import History, Step
from reach_routing.model.workflows import FailureRule
from reach_routing.policy import doubt

MOST_LOSSES = 3
LONGEST_WAIT_MS = 86_400_000
#: Rather than wait longer than this for an agent that is throttled, a step takes another that is up.
PATIENCE_MS = 5000
_LONGEST_THROTTLED_MS, _LONGEST_BUSY_MS = 60_000, 2000
_MOST_CAUSES = 30
_IN_AN_OUTAGE = RetryPolicy(backoff_base_ms=500)


@dataclass(frozen=True, slots=True)
class Rules:
    """What the fleet says about failures of one step."""

    node: Node
    policy: RetryPolicy
    timeout_ms: int
    max_wait_ms: int
    #: Between 0 and 1, for jitter.
    chance: float
    #: Whether an `on_fail` rule may send the step to this agent.
    may_go_to: Callable[[str], bool]


def backoff_ms(policy: RetryPolicy, tries: int, chance: float, longest_ms: int = LONGEST_WAIT_MS) -> int:
    """The wait after `tries` failures."""
    full: int = policy.backoff_base_ms * 2 ** min(tries - 1, 40)
    return round(min(full, longest_ms) * (1 + chance) / 2)


def after_no_answer(step: Step, outcome: Outcome) -> Outcome:
    """After an attempt that got no answer, a 409 or a 422 is about that attempt's idempotency key."""
    if step.history.unanswered and outcome.status == 409:
        return replace(outcome, kind=Kind.BUSY)
    if step.history.unanswered and outcome.status == 422:
        cause = f"{outcome.cause} (an earlier call with this idempotency key got no answer, and may have run)"
        return replace(outcome, kind=Kind.REFUSED, cause=cause, ends_step=True)
    return outcome


def after_failure(step: Step, outcome: Outcome, rules: Rules) -> tuple[Order, History]:
    """The step's next order and history. If that is a `HandOver`, the caller must fill in its `shown` params."""
    was_in_doubt, step = doubt.may_have_happened(step), doubt.after_attempt(step, outcome)
    if outcome.kind is Kind.UNSERVED and outcome.version:
        return Reroute(), step.history.but(unserved_by=tuple({*step.history.unserved_by, outcome.version}))
    cause = f"attempt {step.attempts} at {step.agent}: {outcome.cause}"
    history = step.history.but(code=outcome.code, causes=(*step.history.causes, cause)[-_MOST_CAUSES:])
    if outcome.is_unanswered:
        history = history.but(unanswered=True, busy_since=None)
    if outcome.kind is Kind.HANDOVER:
        return HandOver(reason="agent", note=outcome.cause), history
    if outcome.ends_step and not was_in_doubt:
        return by_rule(rules.node, history, cause) or (fail(rules.node, history.failure), history)
    if doubt.may_send(step) and (wait := _free_wait(step, history, outcome, rules)):
        return wait
    if doubt.may_have_happened(step):
        return HandOver(reason="outcome_unknown", note=cause), history
    if outcome.is_excused:
        return Reroute(), history
    if outcome.kind is Kind.LOST:
        history = history.but(losses=history.losses + 1)
        return (Reroute() if history.losses < MOST_LOSSES else fail(rules.node, history.failure)), history
    return _retry_or_leave(step, history, outcome, rules, cause)


def _free_wait(step: Step, history: History, outcome: Outcome, rules: Rules) -> tuple[Order, History] | None:
    """A wait that spends no retry, as after a 429 or a 409. None for other outcomes, or once it has waited too long."""
    now = step.started_at or 0
    if outcome.kind is Kind.BUSY:
        since = history.busy_since or now
        if now - since >= rules.timeout_ms:
            return None
        pause_ms = min(max((now - since) // 2, 100), _LONGEST_BUSY_MS)
        return _wait(history.but(busy_since=since), pause_ms, outcome, may_move=False)
    if outcome.code == "store_unavailable":  # such as the file store, which is as much down for any other agent
        return _wait(history, backoff_ms(_IN_AN_OUTAGE, step.attempts, rules.chance, 300_000), outcome, may_move=False)
    if outcome.kind in (Kind.THROTTLED, Kind.UNSERVED):
        history = history.but(throttles=history.throttles + 1, throttled_since=history.throttled_since or now)
        waited_ms = now - (history.throttled_since or now)
        if history.throttles > rules.policy.max_retries and waited_ms >= rules.max_wait_ms:
            return None
        own_ms = max(
            backoff_ms(rules.policy, history.throttles, rules.chance, _LONGEST_THROTTLED_MS), history.throttles
        )
        return _wait(history, own_ms, outcome, may_move=True)
    return None


def _wait(history: History, own_ms: int, outcome: Outcome, *, may_move: bool) -> tuple[Order, History]:
    delay_ms = min(max(own_ms, outcome.retry_after_ms or 0), LONGEST_WAIT_MS)
    may_move = may_move and delay_ms > PATIENCE_MS and not history.in_doubt
    return Retry(delay_ms=delay_ms, look_now=may_move), history.but(may_move=may_move)


def _retry_or_leave(step: Step, history: History, outcome: Outcome, rules: Rules, cause: str) -> tuple[Order, History]:
    retryable = outcome.kind in (Kind.RETRYABLE, Kind.THROTTLED, Kind.BUSY, Kind.UNSERVED)
    index, rule = matching_rule(rules.node, history, retryable, rules.may_go_to)
    if rule:
        history = history.but(rules=(*history.rules, index))
        if rule.fallback_agent:
            return Reroute(), _leave(step, history, outcome).but(sent_to=rule.fallback_agent)
        return HandOver(reason="rule", note=cause), history
    if step.probe and outcome.kind is Kind.RETRYABLE:
        return Reroute(), history
    if outcome.kind is Kind.RETRYABLE and history.tries < rules.policy.max_retries:
        history = history.but(tries=history.tries + 1)
        own_ms = backoff_ms(rules.policy, history.tries, rules.chance)
        return _wait(history, own_ms, outcome, may_move=(outcome.retry_after_ms or 0) > PATIENCE_MS)
    return Reroute(), _leave(step, history, outcome)


def by_rule(node: Node, history: History, note: str) -> tuple[Order, History] | None:
    """For a final failure that must reach no other agent: only a rule that asks a person applies."""
    index, rule = matching_rule(node, history, retryable=False, may_go_to=lambda agent_id: False)
    return (HandOver(reason="rule", note=note), history.but(rules=(*history.rules, index))) if rule else None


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
    """The history of a step that gives up on its agent. Routing then finds the next one, or fails the step."""
    history = history.leaving((step.agent, step.capability))
    if outcome.is_no:
        history = history.but(declined=f"{step.agent} said no ({outcome.cause[:200]})")
    return history.but(failed_over=True, refused=history.refused or outcome.kind is Kind.REFUSED)
