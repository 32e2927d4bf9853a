"""What to do with a step that is ready: skip it, fan it out, ask a person, or route it."""

from dataclasses import replace

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.expressions import expression
from reach_routing.common.limits import Limits
from reach_routing.common.payload import Object, dumps
from reach_routing.model.cards import CONTROL
from reach_routing.model.catalog import Catalog
from reach_routing.model.orders import End, HandOver, Order, Queue, Wait, fail
from reach_routing.model.plans import Node, is_item_or_round, is_round, scope_of
from reach_routing.model.steps import Failure, History, Status, Step, Task
from reach_routing.policy import doubt, suspending
from reach_routing.policy.failure import PATIENCE_MS
from reach_routing.selection.candidates import Need, candidates, sendable
from reach_routing.selection.ranking import Health
from reach_routing.selection.router import OUTAGES, Decision, HealthReader, decide
from reach_routing.workflows.groups import fan_out, gather, next_piece, open_workflow
from reach_routing.workflows.inputs import carried_params, own_params, params_text, variables
from reach_routing.workflows.loops import after_round, next_round

#: How often a step that waits is routed again: for a version to come back, or for a second provider to join.
_VERSION_LOOK_MS, _LONE_AGENT_LOOK_MS = 1000, 60_000


def next_order(task: Task, step: Step, catalog: Catalog, agents: HealthReader, limits: Limits, now: int) -> Order:
    node, history, stored = step.node_in(task.plan), step.history, None
    order: Order | None = None
    try:
        if step.over_budget:
            raise step.over_budget.error
        if step.made is not None and not step.halted:
            return next_piece(task, step, node).about(step, history)
        if step.is_loop:
            return after_round(task, step, node, limits)
        if step.size is not None:
            order, history = gather(task, step, node)
            return order.about(step, history)
        if history.prepared:
            params = task.shown(step)
        elif history.forwards:
            params, history = task.shown(step), history.but(prepared=True)
        else:
            if (carried := carried_params(task, step.id, node)) is not None:
                stored = params_text(task, step.id, carried, limits)
            order, history = _instead_of_a_call(task, step, node, limits)
            if order:
                return order.about(step, history, stored)
            own = own_params(task, step.id, node)
            if own is not None:
                stored = params_text(task, step.id, own, limits)
            params = task.params(scope_of(step.id)) if own is None else own
            history = history.but(prepared=True, warnings=(node.warning,) if node.warning else ())
        order, history = _start(task, step, node, history, params, catalog, agents, now)
    except ReachError as error:
        if error.code == "store_unavailable":
            raise
        order = give_up(task, step, Failure(code=error.code, message=error.message))
    return order.about(step, history, stored)


def give_up(task: Task, step: Step, error: Failure) -> Order:
    """For a step that cannot be routed. One whose at-most-once call may have happened goes to a person."""
    if doubt.may_have_happened(step):
        return HandOver(reason="outcome_unknown", shown=dumps(task.shown(step)), note=error.message)
    return fail(task.plan.node(step.id), error)


def _instead_of_a_call(task: Task, step: Step, node: Node, limits: Limits) -> tuple[Order | None, History]:
    spec = node.spec
    is_whole = not is_item_or_round(step.id)
    if is_whole and spec.when is not None and not expression(spec.when).holds(variables(task, step.id)):
        result = dumps(spec.otherwise) if spec.has_otherwise else None
        return End(status=Status.SKIPPED, result=result, blocks=result is None), step.history
    if is_whole and spec.for_each:
        return fan_out(task, step, node, limits)
    return next_round(task, step, node, limits) if spec.repeat and not is_round(step.id) else None, step.history


def _start(
    task: Task,
    step: Step,
    node: Node,
    history: History,
    params: Object,
    catalog: Catalog,
    agents: HealthReader,
    now: int,
) -> tuple[Order, History]:
    need = Need.of(task, step, params)
    if not doubt.may_send(step):
        note = "the call may have gone through before the step failed; resuming could repeat it"
        return HandOver(reason="outcome_unknown", shown=dumps(params), note=note), history
    if not history.approved and (asked := _before_the_first_call(task, step, node, need, catalog)):
        asked.shown = dumps(params if node.steps or node.spec.is_wait else sendable(catalog, need))
        return asked, history
    if node.spec.is_wait:
        return suspending.for_wait_step(task, step, node), history
    if node.steps:
        return open_workflow(step, node), history
    seed = seed_of(task, step, need, catalog)
    if history.may_move and (left_ms := (step.not_before or 0) - now) > 0:
        moved = _elsewhere(step, need, catalog, agents, seed) if left_ms > PATIENCE_MS else None
        look_ms = PATIENCE_MS if len(catalog.offers.get(need.capability, ())) > 1 else _LONE_AGENT_LOOK_MS
        return moved or (Wait(for_ms=min(left_ms, look_ms)), history)
    if history.unserved_by and need.current and not (health := agents.of(need.current[0], [])).outage:
        return _to_another_version(step, need, health, catalog, agents, seed, now)
    decision = decide(catalog, _pinned_to_remote_work(need, step), agents, seed)
    _check_max_wait(step, decision, catalog, now)
    return _queue(step, need, history, decision, catalog, agents)


def _before_the_first_call(task: Task, step: Step, node: Node, need: Need, catalog: Catalog) -> HandOver | None:
    """The reason, if any, why a person must let the step through."""
    is_once = need.capability in catalog.leads_to_at_most_once
    if is_once and not step.history.prepared and doubt.could_repeat(task.earlier_calls(step.id, need.capability)):
        note = f"another attempt of its caller has asked for {need.capability}, with other params"
        return HandOver(reason="possible_repeat", note=note)
    if doubt.has_served(step, need.capability):
        return HandOver(reason="possible_repeat", note=f"{need.capability} has run once, and was forwarded back to")
    if node.spec.approval:
        return HandOver(reason="approval")
    if is_once and task.is_agents_own:
        return HandOver(reason="approval", note="an agent asked for this outside any attempt, so it may be a repeat")
    return None


def _elsewhere(
    step: Step, need: Need, catalog: Catalog, agents: HealthReader, seed: str
) -> tuple[Order, History] | None:
    """An order that moves the step to another candidate; None if none is up, or the step must stay."""
    if not need.current or step.remote or doubt.may_have_happened(step):
        return None
    gone = replace(need, history=need.history.leaving(need.current), current=None)
    try:
        decision = decide(catalog, gone, agents, seed)
    except StoreUnavailable:
        raise
    except ReachError:
        return None
    return None if decision.waits else _queue(step, gone, gone.history, decision, catalog, agents)


def _to_another_version(
    step: Step, need: Need, health: Health, catalog: Catalog, agents: HealthReader, seed: str, now: int
) -> tuple[Order, History]:
    """Tries another running version of the agent's class. The card is no guide, as it describes only one version."""
    agent_id, capability, history = step.agent or "", step.capability or "", need.history
    if able := next((each for each in health.versions if each not in history.unserved_by), None):
        why = dumps({"version": able})
        return Queue(agent=agent_id, capability=capability, wait=False, why=why, for_version=able), history
    if moved := _elsewhere(step, need, catalog, agents, seed):
        return moved
    if not health.newest_is_away:
        candidates(catalog, need)  # raises the card's more exact error, if any
    elif now - (step.waiting_since or now) < catalog.fleet.routing.max_wait_ms:
        return Wait(for_ms=_VERSION_LOOK_MS), history
    raise ReachError("agent_unavailable", f"no live version of {agent_id} can serve {capability} with these params")


def _queue(
    step: Step, need: Need, history: History, decision: Decision, catalog: Catalog, agents: HealthReader
) -> tuple[Order, History]:
    offer, route = decision.offer, decision.route
    if need.current and need.current != offer.key and (history.tries or history.unserved_by):
        history = history.leaving(need.current)
    elif need.current != offer.key and history.unanswered:
        history = history.but(unanswered=False)
    if history.declined and (warning := f"{history.declined}, and {offer.agent_id} was asked") not in history.warnings:
        history = history.but(warnings=(*history.warnings, warning))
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
        rivals=decision.outdrawn if route and agents.assume_healthy else (),
        outranked=decision.outranked,
    ), history


def _pinned_to_remote_work(need: Need, step: Step) -> Need:
    """A step waits for the agent that is at work on it, rather than start the same work at another."""
    if step.remote and (step.remote.agent, step.remote.capability) not in need.history.left:
        return replace(need, history=need.history.but(sent_to=step.remote.agent))
    return need


def seed_of(task: Task, step: Step, need: Need, catalog: Catalog) -> str:
    """The seed for random choices. Under a route it is the session's id, so a session keeps its agent."""
    return task.session_id if task.session_id and need.capability in catalog.routes else f"{task.id} {step.id}"


def _check_max_wait(step: Step, decision: Decision, catalog: Catalog, now: int) -> None:
    agent_id, limit = decision.offer.agent_id, catalog.fleet.routing.max_wait_ms
    if decision.waits is None or decision.waits.outage == "throttled" or agent_id == CONTROL.agent_id:
        return
    if min(now - (step.waiting_since or now), decision.waits.down_ms) >= limit:
        outage = OUTAGES[decision.waits.outage or ""]
        cause = f"no agent could take it within {limit} ms (routing.max_wait_ms); {agent_id}: {outage}"
        raise ReachError("agent_unavailable", "; ".join([*step.history.causes, cause]))
