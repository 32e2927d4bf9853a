"""A step with `repeat`. Each round is a step of its own, such as `draft@2`, and the loop makes one at a time."""

from reach_routing.common.expressions import expression
from reach_routing.common.limits import Limits
from reach_routing.common.payload import dumps
from reach_routing.model.documents import own_warnings
from reach_routing.model.orders import End, NewStep, NextRound, Order, fail
from reach_routing.model.plans import Node, round_id, sibling, walk
from reach_routing.model.steps import Failure, History, Status, Step, Task
from reach_routing.workflows.groups import abridged
from reach_routing.workflows.inputs import variables


def next_round(task: Task, loop: Step, node: Node, limits: Limits) -> NextRound:
    number, steps = (loop.size or 0) + 1, max(sum(1 for _ in walk(node.steps)), 1)
    limits.check("max_fan_out_steps", task.fanned_out + steps, f"the task's fan-outs and rounds, with step {loop.id}")
    task.fanned_out += steps  # for the orders that are stored along with this one
    history = History(width=loop.history.width).text() if node.steps else None
    return NextRound(round=NewStep(id=round_id(loop.id, number), history=history), fans_out=steps)


def after_round(task: Task, loop: Step, node: Node, limits: Limits) -> Order:
    [last] = task.steps([round_id(loop.id, loop.size or 0)])
    if (order := _ending(task, loop, last, node)) is None:
        return next_round(task, loop, node, limits).about(loop, loop.history)
    rounds = task.steps([round_id(loop.id, number + 1) for number in range(loop.size or 0)])
    history = loop.history.but(warnings=tuple(abridged([warning for each in rounds for warning in own_warnings(each)])))
    is_inherited = last.history.prepared and any(task.plan.node(sibling(loop.id, each)).hop for each in node.dependents)
    return order.about(loop, history, dumps(task.params(last.id)) if is_inherited else None)


def _ending(task: Task, loop: Step, last: Step, node: Node) -> End | None:
    """None if there is to be another round."""
    repeat = node.spec.repeat
    assert repeat
    if last.error:
        return fail(node, Failure(code=last.error.code, message=f"round {loop.size}: {last.error.message}"))
    if last.status == Status.SKIPPED:
        return End(status=Status.SKIPPED, blocks=True)
    result = task.result(last.id)
    if expression(repeat.until).holds(variables(task, last.id, result)):
        return End(status=Status.SUCCEEDED, result=dumps(result))
    if (loop.size or 0) < repeat.max:
        return None
    cause = f"`{repeat.until}` does not hold after round {loop.size}, its max; the last result is that of {last.id}"
    return fail(node, Failure(code="repeat_exhausted", message=cause))
