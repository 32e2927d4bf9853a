"""One step or item in full. A task's document leaves out params, and the items of a for_each."""

from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.payload import Object
from reach_routing.fleet.access import DIRECT, Caller
from reach_routing.model.documents import outcome
from reach_routing.model.plans import is_copy, item_ids, parent_of, round_id, within
from reach_routing.model.steps import Step
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView
from reach_tasks.lifecycle import nested_calls

_LONGEST_ID = 4096


def get_step(ledger: Ledger, task_id: str, step_id: str, caller: Caller = DIRECT) -> Object:
    """Its `params` are null until they are worked out, and for a step that makes no call of its own."""
    task = nested_calls.owned(ledger, task_id, caller)
    if (step := _find(task, step_id)) is None:
        raise ReachError("step_not_found", f"the task has no step {step_id[:200]!r}{_hint(task, step_id)}")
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
    node = task.plan.node(parent.id)
    if parent.is_loop:
        return f"; its rounds are {round_id(parent.id, 1)} to {round_id(parent.id, parent.size)}"
    if node.spec.for_each and not is_copy(parent.id):
        items = item_ids(parent.id, parent.size)
        return f"; its items are {items[0]} to {items[-1]}"
    return suggest(step_id, [within(parent.id, name) for name in node.steps])
