"""The inbox of steps that wait for a person, and the three things a person can do."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from reach_routing.candidates import Need, candidates, sendable
from reach_routing.errors import ReachError, ignoring
from reach_routing.fleets.catalog import Offer
from reach_routing.graphs.inputs import params_text
from reach_routing.graphs.plans import Plan, scope_of, sibling
from reach_routing.orders import End, Order, Reroute
from reach_routing.payload import Object, encode
from reach_routing.steps import Failure, History, Step
from reach_routing.verdicts import Terms, checked_result, sent_params
from reach_tasks.launch import launch
from reach_tasks.settings import settings
from reach_tasks.storage import keys, ledger, registry, store
from reach_tasks.storage.records import Progress, TaskView
from reach_tasks.storage.scripts import Script

_decide = Script("decide")
_HOPS_SHOWN = 3


def find(handover_id: str) -> tuple[TaskView, Step]:
    [ref] = store.exchange(("HGET", keys.HANDOVER_STEPS, handover_id.encode(errors="replace")))
    if ref:
        task_id, _, step_id = ref.decode().partition("|")
        progress, [step] = ledger.look(task_id, [step_id])
        if step.handover and step.handover.id == handover_id:
            return progress.task, step
    raise _not_open(handover_id)


def _not_open(handover_id: str) -> ReachError:
    return ReachError(
        "handover_not_found", f"no handover {handover_id[:40]!r} is open; it may have been decided, or expired"
    )


def count() -> int:
    return int(store.exchange(("ZCARD", keys.HANDOVERS))[0])


def page(limit: int, after: tuple[int, str] | None = None) -> tuple[list[Object], tuple[int, str] | None]:
    """Open handovers, oldest first, and where to go on from."""
    since = after[0] if after else 0
    [ties] = store.exchange(("ZCOUNT", keys.HANDOVERS, since, since))
    [found] = store.exchange(
        ("ZRANGE", keys.HANDOVERS, since, "+inf", "BYSCORE", "LIMIT", 0, ties + limit + 1, "WITHSCORES")
    )
    positions = [(int(at), name.decode()) for name, at in zip(found[::2], found[1::2], strict=True)]
    positions = [position for position in positions if not after or position > after]
    rows = []
    for _, handover_id in positions[:limit]:
        with ignoring("handover_not_found", "task_not_found"):  # decided since it was listed
            rows.append(row(*find(handover_id)))
    return rows, positions[limit - 1] if len(positions) > limit else None


def row(task: TaskView, step: Step) -> Object:
    assert step.handover
    spec = task.plan.node(step.id).spec
    return {
        "handover_id": step.handover.id,
        "task_id": task.id,
        "step_id": step.id,
        "capability": spec.capability or spec.workflow,
        "agent_id": step.agent,
        "reason": step.handover.reason,
        "note": step.handover.note,
        "params": task.shown(step),
        "created_at": step.handover.at,
        "expires_at": step.handover.expires_at,
    }


def show(handover_id: str) -> Object:
    """The handover, with the input and output of the hops that led to it, ending with its own."""
    task, step = find(handover_id)
    ids, catalog = [step.id], registry.fresh()
    for step_id in ids:
        if len(ids) <= _HOPS_SHOWN:
            ids += [each for each in _before(task.plan, step_id) if each not in ids]
    hops = [
        {
            "step_id": hop.id,
            "agent_id": hop.agent,
            "status": hop.status,
            "input": sent_params(task, hop, Terms.of(hop, catalog).offer) if hop.agent else task.shown(hop),
            "output": task.result(hop.id),
            "causes": list(hop.history.causes),
        }
        for hop in task.steps(ids[: _HOPS_SHOWN + (not step.attempts)][::-1])
        if hop.id != step.id or hop.attempts
    ]
    return row(task, step) | {"hops": hops}


def _before(plan: Plan, step_id: str) -> list[str]:
    """A step's dependencies; for a first step of a nested workflow, those of the step that runs it."""
    while step_id and not plan.node(step_id).spec.depends_on:
        step_id = scope_of(step_id)
    return [sibling(step_id, name) for name in plan.node(step_id).spec.depends_on] if step_id else []


def resume(handover_id: str, edits: Object, by: str) -> str:
    task, step = find(handover_id)
    if task.state.stopped:
        raise ReachError(
            "task_finished", f"{task.state.stopped.error.message}, so nothing more starts; complete or reject"
        )
    encode(edits, "params", settings())
    shown = task.shown(step) | edits
    old, node = step.history, task.plan.node(step.id)
    history = History(
        prepared=True, approved=True, rules=old.rules, causes=old.causes, warnings=old.warnings, width=old.width
    )
    if step.handover and step.handover.reason == "outcome_unknown":
        history = history.but(in_doubt=True)
    if old.sent_to and old.sent_to == step.agent:
        history = history.but(sent_to=old.sent_to)
    order = Reroute(shown=params_text(task, step.id, shown, settings()))
    if not node.steps:
        _check_edits(replace(Need.of(task, step, shown), history=history, current=None), edits)
    params = params_text(task, step.id, task.params(step.id) | edits, settings())
    return _record(task, step, "resume", by, order=order.about(step, history, params), edited=sorted(edits) or None)


def _check_edits(need: Need, edits: Object) -> None:
    """Some agent must take the params, and no edit may be cut from them on the way."""
    catalog = registry.fresh()
    if unsent := edits.keys() - sendable(catalog, need).keys():
        candidates(catalog, replace(need, kept=frozenset(unsent)))  # in a schema's own words, if it has any
        raise ReachError("invalid_params", f"no agent of {need.capability} declares {', '.join(sorted(unsent))}")


def complete(handover_id: str, result: Any, by: str) -> str:
    task, step = find(handover_id)
    offers = registry.fresh().offers.get(step.capability or task.plan.node(step.id).spec.capability or "", {})
    judges = [offers[step.agent]] if step.agent in offers else list(offers.values())
    order = End(status="SUCCEEDED", result=_taken_by_any(result, judges))
    return _record(task, step, "complete", by, order=order.about(step, step.history))


def _taken_by_any(result: Any, offers: list[Offer]) -> str:
    """Before any attempt, any provider's output schema will do. A refusal is in the words of the first."""
    for offer in offers[1:]:
        with suppress(ReachError):
            return checked_result(result, offer, settings())
    return checked_result(result, offers[0] if offers else None, settings())


def reject(handover_id: str, reason: str | None, by: str) -> str:
    task, step = find(handover_id)
    because = f": {reason[:1000].encode(errors='replace').decode()}" if reason else ""
    return _record(
        task, step, "reject", by, error=Failure(code="rejected", message=f"{by} rejected step {step.id}{because}")
    )


def expire(task: TaskView, step: Step) -> None:
    _send(task, step, "expire", "reach")


def _record(task: TaskView, step: Step, decision: str, by: str, **more: Order | Failure | list[str] | None) -> str:
    assert step.handover
    if not (progress := _send(task, step, decision, by, **more)).recorded:
        raise _not_open(step.handover.id)
    for name in ("params", "shown", "result"):
        task.forget(f"{name}:{step.id}")
    with suppress(store.StoreUnavailable):  # the decision is stored, and the sweeper will launch the rest
        launch(progress)
    return task.id


def _send(task: TaskView, step: Step, decision: str, by: str, **more: object) -> Progress:
    assert step.handover
    return Progress.of(
        task, _decide(task=task.id, step=step.id, handover=step.handover.id, decision=decision, by=by, **more)
    )
