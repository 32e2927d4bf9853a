"""The three things that a person can do with a handover, and its expiry. The first decision wins."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, encode
from reach_routing.fleet.access import DIRECT
from reach_routing.model.catalog import Offer
from reach_routing.model.orders import End, Reroute
from reach_routing.model.steps import Failure, Status, Step
from reach_routing.policy import doubt
from reach_routing.policy.verdicts import checked_result
from reach_routing.selection.candidates import Need, candidates, sendable
from reach_routing.workflows.inputs import params_text
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import Progress, TaskView
from reach_tasks.lifecycle import file_rights, handovers
from reach_tasks.lifecycle.catching_up import catch_up
from reach_tasks.lifecycle.launch import launch_or_leave
from reach_tasks.settings import settings


def _find(ledger: Ledger, handover_id: str) -> tuple[TaskView, Step]:
    """First finishes any retry that is still reopening the task, since the ledger takes no decision during one."""
    task, step = handovers.find(ledger, handover_id)
    if not task.state.jobs:
        return task, step
    catch_up(ledger, [task.id])
    return handovers.find(ledger, handover_id)


def resume(ledger: Ledger, handover_id: str, edits: Object, by: str, *, repeat: bool = False) -> str:
    task, step = _find(ledger, handover_id)
    if task.state.stopped:
        raise ReachError(
            "task_finished", f"{task.state.stopped.error.message}, so nothing more starts; complete or reject"
        )
    if doubt.already_happened(step) and not repeat:
        advice = "`complete` takes a result without a call, and `resume --repeat` makes a second call"
        raise ReachError("already_happened", f"this at-most-once call has already succeeded; {advice}")
    encode(edits, "params", settings())
    edits = file_rights.sent_in(ledger, task.id, edits, "params", DIRECT)
    shown = task.shown(step) | edits
    history, node = doubt.after_resume(step), step.node_in(task.plan)
    order = Reroute(shown=params_text(task, step.id, shown, settings()), is_edited=shown != task.shown(step))
    if node.spec.capability:
        _check_edits(ledger, replace(Need.of(task, step, shown), history=history, current=None), edits)
    # The next hop of a chain inherits these, and not what a forward has put in their place.
    params = None if history.forwards else params_text(task, step.id, task.params(step.id) | edits, settings())
    return _follow(
        ledger.handovers.decide(
            task, step, "resume", by, order=order.about(step, history, params), edited=sorted(edits) or None
        ),
        step,
    )


def _check_edits(ledger: Ledger, need: Need, edits: Object) -> None:
    """Raises unless some agent accepts the edited params, and its schema declares every edited key."""
    catalog = ledger.fleet.fresh()
    if unsent := edits.keys() - sendable(catalog, need).keys():
        candidates(catalog, replace(need, kept=frozenset(unsent)))  # raises a schema's more exact error, if any
        raise ReachError("invalid_params", f"no agent of {need.capability} declares {', '.join(sorted(unsent))}")


def complete(ledger: Ledger, handover_id: str, result: Any, by: str) -> str:
    task, step = _find(ledger, handover_id)
    catalog, capability = ledger.fleet.fresh(), step.capability or step.node_in(task.plan).spec.capability or ""
    offers = catalog.offers.get(catalog.canonical(capability), {})
    checked_by = [offers[step.agent]] if step.agent in offers else list(offers.values())
    result = file_rights.sent_in(ledger, task.id, result, "result", DIRECT, is_result=True)
    order = End(status=Status.SUCCEEDED, result=_valid_for_any(result, checked_by))
    return _follow(ledger.handovers.decide(task, step, "complete", by, order=order.about(step, step.history)), step)


def _valid_for_any(result: Any, offers: list[Offer]) -> str:
    """The result as JSON, if any of these offers' output schemas accepts it. Otherwise raises the first one's error."""
    for offer in offers[1:]:
        with suppress(ReachError):
            return checked_result(result, offer, settings())
    return checked_result(result, offers[0] if offers else None, settings())


def reject(ledger: Ledger, handover_id: str, reason: str | None, by: str) -> str:
    task, step = _find(ledger, handover_id)
    because = f": {reason[:1000].encode(errors='replace').decode()}" if reason else ""
    error = Failure(code="rejected", message=f"{by} rejected step {step.id}{because}")
    history = doubt.carried_over(step, step.history, resumed=False)  # a rejection does not say that nothing happened
    return _follow(ledger.handovers.decide(task, step, "reject", by, error=error, history=history), step)


def expire(task: TaskView, step: Step) -> None:
    task.ledger.handovers.decide(task, step, "expire", "reach")


def _follow(progress: Progress, step: Step) -> str:
    assert step.handover
    task = progress.task
    if not progress.recorded:
        raise handovers.not_open(task.ledger, step.handover.id)
    for name in ("params", "shown", "result"):
        task.forget(f"{name}:{step.id}")
    launch_or_leave(progress)
    catch_up(task.ledger, progress.behind)
    return task.id
