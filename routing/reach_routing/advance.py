"""What to do with a step that is ready: skip it, fan it out, ask a person, or route it."""

from dataclasses import replace

from reach_routing.candidates import Need, sendable
from reach_routing.errors import ReachError
from reach_routing.fleets.cards import CONTROL
from reach_routing.fleets.catalog import Catalog
from reach_routing.graphs.expressions import expression
from reach_routing.graphs.groups import fan_out, gather, open_workflow
from reach_routing.graphs.inputs import carried_params, kept_params, own_params, params_text, variables
from reach_routing.graphs.plans import Node, is_item, scope_of
from reach_routing.limits import Limits
from reach_routing.orders import End, HandOver, Order, Queue, fail
from reach_routing.payload import Object, dumps
from reach_routing.router import OUTAGES, Decision, Vitals, decide
from reach_routing.steps import Failure, History, Step, Task


def next_order(task: Task, step: Step, catalog: Catalog, vitals: Vitals, limits: Limits, now: int) -> Order:
    node, history, stored = task.plan.node(step.id), step.history, None
    order: Order | None = None
    try:
        if step.size is not None:
            order, history = gather(task, step, node)
            return order.about(step, history)
        if history.prepared:
            params = task.shown(step)
        else:
            if (carried := carried_params(task, step.id, node)) is not None:
                stored = params_text(task, step.id, carried, limits)
            order, history = _instead_of_a_call(task, step, node, limits)
            if order:
                return order.about(step, history, stored)
            own = own_params(task, step.id, node)
            if own is not None:
                stored = kept_params(task, step.id, own, limits)
            params = task.params(scope_of(step.id)) if own is None else own
            history = history.but(prepared=True, warnings=(node.warning,) if node.warning else ())
        order, history = _start(task, step, node, history, params, catalog, vitals, now)
    except ReachError as error:
        if error.code == "store_unavailable":
            raise
        order = fail(node, Failure(code=error.code, message=error.message))
    return order.about(step, history, stored)


def _instead_of_a_call(task: Task, step: Step, node: Node, limits: Limits) -> tuple[Order | None, History]:
    spec = node.spec
    if is_item(step.id):
        return None, step.history
    if spec.when is not None and not expression(spec.when).holds(variables(task, step.id)):
        result = dumps(spec.otherwise) if spec.has_otherwise else None
        return End(status="SKIPPED", result=result, blocks=result is None), step.history
    return fan_out(task, step, node, limits) if spec.for_each else (None, step.history)


def _start(
    task: Task, step: Step, node: Node, history: History, params: Object, catalog: Catalog, vitals: Vitals, now: int
) -> tuple[Order, History]:
    need = Need.of(task, step, params)
    if history.happened:
        note = "the call may have gone through before the step failed; resuming could repeat it"
        return HandOver(reason="outcome_unknown", shown=dumps(params), note=note), history
    if node.spec.approval and not history.approved:
        return HandOver(reason="approval", shown=dumps(params if node.steps else sendable(catalog, need))), history
    if node.steps:
        return open_workflow(step, node), history
    decision = decide(catalog, _where_under_way(need, step), vitals, seed_of(task, step, need, catalog))
    _check_patience(step, decision, catalog, now)
    offer, route = decision.offer, decision.route
    if need.current and need.current != offer.key and history.tries:
        history = history.but(left=(*history.left, need.current), tries=0)
    timeout_ms, retry_policy = (route.timeout_ms, route.retry_policy) if route else (None, None)
    if (timeout_ms, retry_policy) != (history.timeout_ms, history.retry_policy):
        history = history.but(timeout_ms=timeout_ms, retry_policy=retry_policy)
    trial = catalog.trials.get(need.capability) if decision.is_fair_draw and not step.attempts else None
    if trial != history.trial:
        history = history.but(trial=trial)
    return Queue(
        agent=offer.agent_id,
        capability=offer.capability.name,
        wait=bool(decision.waits),
        why=dumps(decision.explained()),
        rivals=decision.outdrawn if route and vitals.hopeful else (),
    ), history


def _where_under_way(need: Need, step: Step) -> Need:
    """A step waits for the agent that is at work on it, rather than start the same work at another."""
    if step.remote and (step.remote.agent, step.remote.capability) not in need.history.left:
        return replace(need, history=need.history.but(sent_to=step.remote.agent))
    return need


def seed_of(task: Task, step: Step, need: Need, catalog: Catalog) -> str:
    """Under a route, a session draws the same agent every time."""
    return task.session_id if task.session_id and need.capability in catalog.routes else f"{task.id} {step.id}"


def _check_patience(step: Step, decision: Decision, catalog: Catalog, now: int) -> None:
    agent_id, limit = decision.offer.agent_id, catalog.fleet.routing.max_wait_ms
    if decision.waits is None or agent_id == CONTROL.agent_id:
        return
    if min(now - (step.waiting_since or now), decision.waits.down_ms) >= limit:
        outage = OUTAGES[decision.waits.outage or ""]
        cause = f"no agent could take it within {limit} ms (routing.max_wait_ms); {agent_id}: {outage}"
        raise ReachError("agent_unavailable", "; ".join([*step.history.causes, cause]))
