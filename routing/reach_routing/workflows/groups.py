"""Steps made of other steps: a for_each and a nested workflow. They open into children, and gather them at the end."""

import json
from itertools import accumulate

from reach_routing.common.errors import ReachError
from reach_routing.common.expressions import expression
from reach_routing.common.limits import Limits
from reach_routing.common.payload import dumps, encode
from reach_routing.model.documents import warnings_of
from reach_routing.model.orders import End, Expand, NewStep, fail, new_steps
from reach_routing.model.plans import Node, is_item_or_round, item_ids, last_steps, sibling, walk, within
from reach_routing.model.steps import Failure, History, Status, Step, Task
from reach_routing.workflows.inputs import variables

_QUOTED = 500
#: A for_each makes this many items at a time.
_PIECE = 200
_MOST_WARNING_CHARS = 1_000_000
_NO_UPSTREAM = "its items got no context.upstream, since all the copies would pass REACH_MAX_GATHER_BYTES; use inputs"


def fan_out(task: Task, step: Step, node: Node, limits: Limits) -> tuple[Expand, History]:
    items = expression(node.spec.for_each or "").value(variables(task, step.id))
    if not isinstance(items, list):
        raise ReachError("expression_failed", f"for_each `{node.spec.for_each}` does not give a list")
    if len(items) < (node.spec.min_success or 0):
        raise ReachError(
            "invalid_params", f"for_each gives {len(items)} items, and {node.spec.min_success} must succeed"
        )
    width = step.history.width * len(items)
    limits.check("max_items", width, f"for_each in step {step.id}")
    fans_out = len(items) * max(sum(1 for _ in walk(node.steps)), 1)
    limits.check("max_fan_out_steps", task.fanned_out + fans_out, f"the task's fan-outs, with step {step.id}")
    history = step.history
    upstream = task.results([sibling(step.id, name) for name in node.spec.depends_on])
    if len(items) * sum(map(len, upstream)) > limits.max_gather_bytes:
        history = history.but(warnings=(_NO_UPSTREAM,))
    texts = [encode(item, "item", limits) for item in items]
    task.fanned_out += fans_out  # for the orders that are stored along with this one
    return Expand(
        children=_new_items(step.id, node, history, len(items), 0, texts[:_PIECE]),
        size=len(items),
        items=f"[{','.join(texts)}]" if len(items) > _PIECE else None,
        most_bytes=limits.max_gather_bytes,
        fans_out=fans_out,
    ), history


def next_piece(task: Task, step: Step, node: Node) -> Expand:
    size, made = step.size or 0, step.made or 0
    texts = [dumps(item) for item in task.items(step.id)[made : made + _PIECE]]
    return Expand(children=_new_items(step.id, node, step.history, size, made, texts), size=size)


def _new_items(step_id: str, node: Node, history: History, size: int, first: int, texts: list[str]) -> list[NewStep]:
    upstream_of = "" if _NO_UPSTREAM in history.warnings else step_id
    inherited = History(width=history.width * size).text() if node.steps else None
    return [
        NewStep(id=item_id, item=text, upstream_of=upstream_of, history=inherited)
        for item_id, text in zip(item_ids(step_id, len(texts), first), texts, strict=True)
    ]


def open_workflow(step: Step, node: Node) -> Expand:
    children = new_steps(node.steps, step.id, History(width=step.history.width).text())
    return Expand(children=children, size=len(children))


def gather(task: Task, step: Step, node: Node) -> tuple[End, History]:
    if step.halted:
        return fail(node, step.halted), step.history
    if node.spec.for_each and not is_item_or_round(step.id):
        children = task.steps(item_ids(step.id, step.size or 0))
        order = _gather_items(task, node, children)
    else:
        children = task.steps([within(step.id, name) for name in node.steps])
        order = _gather_workflow(task, step, node, children)
    tolerated = order.status == Status.SUCCEEDED
    warnings = [warning for child in children for warning in warnings_of(child, tolerated=tolerated)]
    return order, step.history.but(warnings=(*step.history.warnings, *abridged(warnings)))


def abridged(warnings: list[str]) -> list[str]:
    kept = sum(size <= _MOST_WARNING_CHARS for size in accumulate(map(len, warnings)))
    return (
        warnings
        if kept == len(warnings)
        else [*warnings[:kept], f"{len(warnings) - kept:,} more warnings are left out"]
    )


def _gather_items(task: Task, node: Node, items: list[Step]) -> End:
    """An item that runs a workflow may be skipped, which is neither a failure nor a success."""
    errors = [(item.id, item.error) for item in items if item.error]
    succeeded = sum(item.status == Status.SUCCEEDED for item in items)
    if items and not succeeded and not errors:  # so nothing ships after skipped payments
        return End(status=Status.SKIPPED, blocks=True)
    needed = succeeded + len(errors) if node.spec.min_success is None else node.spec.min_success
    results = f"[{','.join(task.results([item.id for item in items]))}]"
    if succeeded >= needed:
        return End(status=Status.SUCCEEDED, result=results)
    count = f"{succeeded} of {len(items)} items succeeded, and {needed} must"
    message = "; ".join([count, *(f"{name}: {error.message}" for name, error in errors[:5])])
    order = fail(node, Failure(code=errors[0][1].code if errors else "require_failed", message=message))
    if order.blocks:  # no dependent runs, so the document can show what the other items gave
        order.result = results
    return order


def _gather_workflow(task: Task, step: Step, node: Node, children: list[Step]) -> End:
    for child in children:
        if child.error and child.blocks:
            return fail(node, Failure(code=child.error.code, message=f"{child.id}: {child.error.message}"))
    names = last_steps(node.steps)
    blocked = {child.id for child in children if child.blocks}
    if blocked.issuperset(within(step.id, name) for name in names):  # so nothing ships after a skipped payment
        return End(status=Status.SKIPPED, blocks=True)
    results = task.results([within(step.id, name) for name in names])
    members = ",".join(f"{dumps(name)}:{result}" for name, result in zip(names, results, strict=True))
    result = results[0] if len(names) == 1 else f"{{{members}}}"
    if node.spec.require and (unmet := unmet_requirement(task, step, node, json.loads(result))):
        return fail(node, unmet)
    return End(status=Status.SUCCEEDED, result=result)


def unmet_requirement(task: Task, step: Step, node: Node, result: object) -> Failure | None:
    try:
        if node.spec.require is None or expression(node.spec.require).holds(variables(task, step.id, result)):
            return None
    except ReachError as error:
        if error.code == "store_unavailable":
            raise
        code, cause = error.code, error.message
    else:
        code, cause = "require_failed", f"the result does not meet `{node.spec.require}`"
    # The result is not recorded, so this is all that a person will see of it.
    text = dumps(result)
    return Failure(code=code, message=f"{cause}; it was {text[:_QUOTED]}{'…' * (len(text) > _QUOTED)}")
