"""One step or item in full. A task's document leaves out params, and the items of a for_each."""

from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.payload import Object
from reach_routing.fleet.access import DIRECT, Caller
from reach_routing.model.documents import outcome
from reach_routing.model.plans import is_item_or_round, item_ids, parent_of, round_id, within
from reach_routing.model.steps import Step
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView
from reach_tasks.lifecycle import reading

PAGE = 100
_LONGEST_ID = 4096


def get_step(ledger: Ledger, task_id: str, step_id: str, caller: Caller = DIRECT) -> Object:
    """One step in full. `params` is null until they are evaluated, and for a step that calls no agent itself."""
    task = reading.open_task(ledger, task_id, caller)
    return _detail(task, _step(task, step_id))


def with_parts(ledger: Ledger, task_id: str, step_id: str, caller: Caller, first: int) -> Object:
    """A step, with the status of a page of its items, rounds or steps."""
    task = reading.open_task(ledger, task_id, caller)
    step = _step(task, step_id)
    kind, ids = _parts(task, step)
    page = [{"step_id": each.id, "status": each.status.value} for each in task.steps(ids[first : first + PAGE])]
    parts = {"kind": kind, "total": len(ids), "first": first, "page_size": PAGE, "rows": page}
    return {"step": _detail(task, step), "parent": parent_of(step.id) or None, "parts": parts if ids else None}


def _step(task: TaskView, step_id: str) -> Step:
    if (step := _find(task, step_id)) is None:
        raise ReachError("step_not_found", f"the task has no step {step_id[:200]!r}{_hint(task, step_id)}")
    return step


def _detail(task: TaskView, step: Step) -> Object:
    shown: Object = outcome([step], {}, [step.id], None, step.status)["steps"][step.id]
    params = task.shown(step) if step.history.prepared else None
    if step.has_meta:
        shown["meta"] = task.meta(step.id)
    return {"task_id": task.id, "step_id": step.id, **shown, "params": params, "result": task.result(step.id)}


def _find(task: TaskView, step_id: str) -> Step | None:
    could_be_one = step_id.isprintable() and 0 < len(step_id) <= _LONGEST_ID
    return next(iter(task.steps([step_id])), None) if could_be_one else None


def _hint(task: TaskView, step_id: str) -> str:
    if (parent := _find(task, parent_of(step_id))) is None:
        return suggest(step_id, task.plan.steps)
    if not parent.size:
        return f"; {parent.id} is {parent.status}, and has no items or steps"
    kind, ids = _parts(task, parent)
    return suggest(step_id, ids) if kind == "step" else f"; its {kind}s are {ids[0]} to {ids[-1]}"


def _parts(task: TaskView, step: Step) -> tuple[str, list[str]]:
    """What a step is made of, and their ids."""
    if not step.size:
        return "step", []
    node = task.plan.node(step.id)
    if step.is_loop:
        return "round", [round_id(step.id, number + 1) for number in range(step.size)]
    if node.spec.for_each and not is_item_or_round(step.id):
        return "item", item_ids(step.id, step.size)
    return "step", [within(step.id, name) for name in node.steps]
