"""A step's params: literal, worked out from expressions, or inherited."""

from typing import Any

from reach_routing.common.errors import Path
from reach_routing.common.expressions import Lookup, expression, values
from reach_routing.common.limits import Limits
from reach_routing.common.payload import Object, encode
from reach_routing.model.plans import Node, is_item, is_item_or_round, round_id, round_of, scope_of, sibling
from reach_routing.model.steps import Task


def variables(task: Task, step_id: str, result: Any = None) -> Lookup:
    """What this step's expressions see."""
    loop_id, number = round_of(step_id)

    def lookup(path: Path) -> Any:
        match path:
            case ("steps", name):
                return task.result(sibling(step_id, str(name)))
            case ("params",):
                return task.params(scope_of(step_id))
            case ("metadata",):
                return task.metadata
            case ("item",):
                return task.item(loop_id) if is_item(loop_id) else None
            case ("round",):
                return number
            case ("previous",):
                return task.result(round_id(loop_id, number - 1)) if number > 1 else None
        return result

    return lookup


def own_params(task: Task, step_id: str, node: Node) -> Object | None:
    """The step's params. None if they are just those of its task or workflow, which need no second copy."""
    spec = node.spec
    if not spec.inherits:
        return (spec.params or {}) | values(spec.inputs or {}, variables(task, step_id))
    if is_item(item_id := round_of(step_id)[0]):
        return _without_the_list(_inherited(task, step_id, node), node) | {"item": task.item(item_id)}
    return _inherited(task, step_id, node) if node.hop or node.steps else None


def params_text(task: Task, step_id: str, params: Object, limits: Limits) -> str:
    """The params as JSON. A step that joins several results has the larger limit, `max_gather_bytes`."""
    needs = task.plan.node(step_id).spec.depends_on
    is_join = len(needs) > 1 or any(task.plan.node(sibling(step_id, name)).spec.for_each for name in needs)
    return encode(params, "params", limits, limit="max_gather_bytes" if is_join else "max_payload_bytes")


def _inherited(task: Task, step_id: str, node: Node) -> Object:
    if not node.hop:
        return task.params(scope_of(step_id))
    before = sibling(step_id, node.spec.depends_on[0])
    result = task.result(before)
    return task.params(before) | (result if isinstance(result, dict) else {})


def _without_the_list(params: Object, node: Node) -> Object:
    """Drops the for_each's own list from the params, so that each item does not carry all the others."""
    source = expression(node.spec.for_each or "")
    listed = source.paths[0][-1] if source.is_path else None
    return {name: value for name, value in params.items() if name != listed}


def carried_params(task: Task, step_id: str, node: Node) -> Object | None:
    """What a hop passes down its chain if it makes no call: it is skipped, fans out, repeats, or its inputs fail."""
    spec = node.spec
    may_make_no_call = spec.when is not None or spec.for_each is not None or spec.repeat or spec.optional
    return _inherited(task, step_id, node) if node.hop and may_make_no_call and not is_item_or_round(step_id) else None
