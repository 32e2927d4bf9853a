"""From an attempt's outcome to the order that follows it."""

import hashlib
import json
from dataclasses import dataclass, replace

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import Limits
from reach_routing.common.payload import Object, dumps, encode
from reach_routing.model import outcomes
from reach_routing.model.cards import Capability, Card
from reach_routing.model.catalog import Catalog, Offer
from reach_routing.model.orders import Defer, End, HandOver, Order, Replan, fail
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.policies import RetryPolicy, layered
from reach_routing.model.steps import Failure, History, Status, Step, Task
from reach_routing.model.tool_results import structured_part
from reach_routing.policy import doubt, forwarding, suspending
from reach_routing.policy.failure import Rules, after_failure, after_no_answer, by_rule
from reach_routing.selection.candidates import Need, matching_route, permitted, sendable
from reach_routing.selection.ranking import draw
from reach_routing.workflows.groups import unmet_requirement


@dataclass(slots=True)
class Terms:
    """The offer, timeout and retry policy that apply to one attempt."""

    offer: Offer
    timeout_ms: int
    policy: RetryPolicy
    agent_version: str | None = None

    @classmethod
    def of(cls, step: Step, catalog: Catalog, offer: Offer | None = None) -> "Terms":
        agent_id, capability = step.agent or "", step.capability or ""
        try:
            offer = offer or catalog.offer(agent_id, capability)
        except ReachError:  # unregistered in mid-attempt
            offer = Offer(
                Card(agent_id=agent_id), Capability.model_construct(name=capability), catalog.fleet.retry_policy
            )
        policy = layered(offer.retry_policy, step.history.retry_policy)
        return cls(offer, step.history.timeout_ms or offer.timeout_ms, policy, offer.card.version or None)


def sent_params(task: Task, step: Step, offer: Offer) -> Object:
    return Need.of(task, step).sent_to(offer)


def idempotency_key(task_id: str, step_id: str, capability: str | None, params: Object) -> str:
    return hashlib.sha256(json.dumps([task_id, step_id, capability, params], sort_keys=True).encode()).hexdigest()[:32]


def checked_result(result: object, offer: Offer | None, limits: Limits) -> str:
    """`result` as JSON text, if the ledger and the output schema take it."""
    text = encode(result, "result", limits, "invalid_result")
    if offer and (schema := offer.output_schema) and (objection := schema.objection(result, "result")):
        is_only_blocks = offer.card.protocol == "mcp" and not schema.objection(structured_part(result), "result")
        if not is_only_blocks:
            raise ReachError("invalid_result", objection)
    return text


def checked(step: Step, outcome: Outcome, offer: Offer, limits: Limits) -> Outcome:
    """The outcome as it stands once its result has been checked, and written as JSON."""
    if outcome.kind is Kind.SUSPENDED:
        return suspending.checked_suspension(step, outcome, limits)
    if outcome.kind is not Kind.SUCCESS:
        return after_no_answer(step, outcome)
    try:
        if outcome.forward_to is None:
            outcome.result_text = checked_result(outcome.result, offer, limits)
        else:
            outcome.result_text = encode(outcome.result, "params", limits, "invalid_result")
        if outcome.state:
            encode(outcome.state, "state", limits, "invalid_result")
    except ReachError as error:
        if mended := outcome.with_whole_characters():
            return checked(step, mended, offer, limits)
        invalid = outcomes.invalid(error.message, error.code)
        return replace(invalid, remote=outcome.remote, meta=outcome.meta, usage=outcome.usage)
    return outcome


def verdict(task: Task, step: Step, terms: Terms, outcome: Outcome, catalog: Catalog) -> Order:
    """The step's next order, given an outcome that has been through `checked`."""
    order: Order
    history = step.history
    if outcome.planned:
        order = Replan.to(outcome.planned)
    elif task.plan.is_planning and outcome.kind is Kind.REFUSED:
        order = fail(task.plan.node(step.id), Failure(code=outcome.code, message=outcome.cause))
    elif outcome.forward_to:
        order, history = forwarding.forward(step, outcome)
    elif outcome.kind is Kind.SUCCESS:
        order, history = _succeeded(task, step, outcome)
    elif outcome.kind is Kind.SUSPENDED and not (step.once or doubt.may_have_happened(step)):
        order = suspending.for_agent(outcome)
    elif outcome.kind is Kind.DEFERRED:
        order = Defer(timeout_ms=terms.timeout_ms)
    else:
        order, history = _failed(task, step, terms, outcome, catalog)
    if isinstance(order, HandOver):
        order.shown = dumps(_for_a_person(task, step, catalog))
    return order.about(step, history)


def _succeeded(task: Task, step: Step, outcome: Outcome) -> tuple[Order, History]:
    node, history = task.plan.node(step.id), step.history
    if outcome.warnings:
        history = history.but(warnings=(*history.warnings, *outcome.warnings))
    if not (unmet := unmet_requirement(task, step, node, outcome.result)):
        return End(status=Status.SUCCEEDED, result=outcome.result_text), history
    history = doubt.after_attempt(step, outcome).history.but(warnings=history.warnings)
    order, history = by_rule(node, history, unmet.message) or (fail(node, unmet), history)
    order.unmet, order.unaccepted = unmet, outcome.result_text if step.once else None
    return order, history


def _failed(task: Task, step: Step, terms: Terms, outcome: Outcome, catalog: Catalog) -> tuple[Order, History]:
    node = task.plan.node(step.id)
    if step.remote and not outcome.remote:  # failing to ask about work under way proves nothing of that work
        outcome = replace(outcome, did_not_happen=False)

    def may_go_to(agent_id: str) -> bool:
        need = Need.of(task, step)
        visited = agent_id == step.agent or (agent_id, need.capability) in step.history.left
        try:
            return not visited and agent_id in permitted(catalog, need.capability, matching_route(catalog, need)[1])
        except ReachError:
            return False

    chance, max_wait_ms = draw(f"{task.id} {step.id} {step.attempts}"), catalog.fleet.routing.max_wait_ms
    return after_failure(step, outcome, Rules(node, terms.policy, terms.timeout_ms, max_wait_ms, chance, may_go_to))


def _for_a_person(task: Task, step: Step, catalog: Catalog) -> Object:
    need = Need.of(task, step)
    try:
        return sendable(catalog, need.afresh())
    except ReachError:  # the fleet has changed under it
        return need.params
