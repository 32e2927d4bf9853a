"""The inbox of steps that wait for a person."""

import json

from reach_routing.common.errors import ReachError, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.event_text import sentence
from reach_routing.model.plans import Plan, scope_of, sibling
from reach_routing.model.steps import Step
from reach_routing.policy import doubt
from reach_routing.policy.verdicts import Terms, idempotency_key, sent_params
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView

_HOPS_SHOWN, _CALLS_SHOWN = 3, 20


def find(ledger: Ledger, handover_id: str) -> tuple[TaskView, Step]:
    if found := ledger.handovers.find(handover_id):
        return found
    raise not_open(ledger, handover_id)


def not_open(ledger: Ledger, handover_id: str) -> ReachError:
    cause = "it may have been decided, or expired"
    if closing := ledger.handovers.closing(handover_id):
        cause = f"it was {sentence(closing)}" if closing["type"] == "decided" else "its task was stopped"
    return ReachError("handover_not_found", f"no handover {handover_id[:40]!r} is open; {cause}")


def page(
    ledger: Ledger, limit: int, after: tuple[int, str] | None = None
) -> tuple[list[Object], tuple[int, str] | None]:
    """Open handovers, oldest first, and the cursor of the next page."""
    positions = ledger.handovers.oldest(limit + 1, after)
    rows = []
    for _, handover_id in positions[:limit]:
        with ignoring("handover_not_found", "task_not_found"):  # decided since it was listed
            rows.append(row(*find(ledger, handover_id)))
    return rows, positions[limit - 1] if len(positions) > limit else None


def row(task: TaskView, step: Step) -> Object:
    spec, step = step.node_in(task.plan).spec, _where_it_ran(step)
    assert step.handover
    capability = step.capability or spec.capability
    return {
        "handover_id": step.handover.id,
        "task_id": task.id,
        "tenant": task.head.tenant,
        "step_id": step.id,
        "capability": spec.title,
        "agent_id": step.agent,
        "reason": step.handover.reason,
        "note": step.handover.note,
        "params": task.shown(step),
        "may_have_happened": doubt.may_have_happened(step) or step.handover.reason == "possible_repeat",
        "already_happened": doubt.already_happened(step),
        "idempotency_key": spec.capability and idempotency_key(task.id, step.run_id, capability, _sent(task, step)),
        "created_at": step.handover.at,
        "expires_at": step.handover.expires_at,
    }


def show(ledger: Ledger, handover_id: str) -> Object:
    """The handover, with the input and output of the hops that led to it, ending with its own."""
    task, step = find(ledger, handover_id)
    ids = [step.id]
    ledger.fleet.fresh()
    for step_id in ids:
        if len(ids) <= _HOPS_SHOWN:
            ids += [each for each in _before(task.plan, step_id) if each not in ids]
    hops = [
        {
            "step_id": hop.id,
            "agent_id": hop.agent,
            "status": hop.status.value,
            "input": _sent(task, hop),
            "output": task.result(hop.id),
            "causes": list(hop.history.causes),
        }
        for hop in task.steps(ids[: _HOPS_SHOWN + (not step.attempts)][::-1])
        if hop.id != step.id or hop.attempts
    ]
    detail = row(task, step) | {"hops": hops, "stopped": task.state.stopped and task.state.stopped.error.model_dump()}
    if detail["already_happened"]:
        detail["result"] = json.loads(task.text(f"unaccepted:{step.id}") or "null")
    if detail["reason"] == "possible_repeat":
        earlier = task.calls_beside(step.id, step.node_in(task.plan).spec.capability or "", only_read=True)
        detail["earlier_calls"] = [_earlier_call(ledger, *each) for each in earlier[:_CALLS_SHOWN]]
    return detail


def _where_it_ran(step: Step) -> Step:
    """A retried step has no agent yet, but the key that a person looks for is the one that its last agent got."""
    if step.agent or not step.history.stays_with:
        return step
    return step.model_copy(update=dict(zip(("agent", "capability"), step.history.stays_with, strict=True)))


def _sent(task: TaskView, step: Step) -> Object:
    return (
        sent_params(task, step, Terms.of(step, task.ledger.fleet.catalog()).offer) if step.agent else task.shown(step)
    )


def _earlier_call(ledger: Ledger, task_id: str, step: Step) -> Object:
    task = ledger.tasks.open(task_id)
    return {
        "task_id": task_id,
        "capability": step.node_in(task.plan).spec.capability,
        "params": _sent(task, step),
        "status": step.status.value,
        "result": task.result(step.id),
    }


def _before(plan: Plan, step_id: str) -> list[str]:
    """A step's dependencies; for a first step of a nested workflow, those of the step that runs it."""
    while step_id and not plan.node(step_id).spec.depends_on:
        step_id = scope_of(step_id)
    return [sibling(step_id, name) for name in plan.node(step_id).spec.depends_on] if step_id else []
