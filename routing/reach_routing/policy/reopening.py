"""`reach retry`: which steps of a failed task, or of a call that its failure cancelled, run again."""

from dataclasses import dataclass
from graphlib import TopologicalSorter

from reach_routing.model.plans import Node, Plan, is_item_or_round, item_ids, round_id, within
from reach_routing.model.steps import History, Status, Step
from reach_routing.policy import doubt

_CUT_SHORT = (Status.FAILED, Status.TERMINATED)


@dataclass(slots=True)
class Reopened:
    id: str
    history: str
    #: Dependencies that it has to wait for again.
    waits_for: int = 0
    #: For a step made of others: how many of them are reopened with it.
    open: int | None = None


def reopen(plan: Plan, steps: dict[str, Step]) -> tuple[list[Reopened], int]:
    """The steps to reset, and how many at the top are then unfinished."""
    found: list[Reopened] = []
    return found, _graph(plan.steps, "", steps, found)


def in_safe_order(resets: list[Reopened], steps: dict[str, Step]) -> list[Reopened]:
    """A step may run as soon as it is reset. So those that wait come first, then half-made for_each steps."""

    def rank(reset: Reopened) -> tuple[int, int]:
        if steps[reset.id].made is not None:
            return 1, len(reset.id)
        return 0 if reset.open or reset.waits_for else 2, 0

    return sorted(resets, key=rank)


def _graph(nodes: dict[str, Node], scope: str, steps: dict[str, Step], found: list[Reopened]) -> int:
    in_order = list(TopologicalSorter({name: node.spec.depends_on for name, node in nodes.items()}).static_order())
    used: set[str] = set()
    for name in reversed(in_order):  # a step may read any of its ancestors
        if name in used or _built_on(steps[within(scope, name)]):
            used.update(nodes[name].spec.depends_on)
    again: set[str] = set()
    for name in in_order:
        node, step = nodes[name], steps[within(scope, name)]
        needs = node.spec.depends_on
        if step.handover:  # an unknown outcome, which stays with its person
            again.add(name)
            continue
        if step.status in _CUT_SHORT:
            runs = step.blocks or name not in used  # a tolerated failure stays if a later step has built on its null
        else:
            runs = bool(step.blocked_by) and all(
                each in again or not steps[within(scope, each)].blocks for each in needs
            )
        if runs:
            again.add(name)
            found.append(_reset(step, node, steps, found, waits_for=len(again.intersection(needs))))
    return len(again)


def _built_on(dependent: Step) -> bool:
    """Whether this step has already used a failed dependency's null, so that its params and approval rest on it."""
    return _began(dependent) or not (dependent.blocked_by or dependent.error)


def _began(step: Step) -> bool:
    return step.attempts > 0 or step.history.approved or step.size is not None


def _reset(step: Step, node: Node, steps: dict[str, Step], found: list[Reopened], waits_for: int = 0) -> Reopened:
    old = step.history
    prepared = old.prepared and _began(step)
    history = doubt.carried_over(
        step, History(prepared=prepared, approved=old.approved, width=old.width), resumed=False
    )
    if old.forwards:
        history = history.but(forwards=old.forwards, prepared=old.prepared and bool(step.agent))
    if step.made is not None:  # its later items are made as the first were
        history = history.but(warnings=old.warnings)
    reopened = Reopened(step.id, history.text(), waits_for)
    if step.is_loop:
        last = steps[round_id(step.id, step.size or 0)]
        if last.status in _CUT_SHORT:
            found.append(_reset(last, node, steps, found))
        reopened.open = int(last.status in _CUT_SHORT or last.handover is not None)
    elif step.size is not None and node.spec.for_each and not is_item_or_round(step.id):
        items = [steps[each] for each in item_ids(step.id, step.made or step.size)]
        failed = [item for item in items if item.status in _CUT_SHORT]
        found += [_reset(item, node, steps, found) for item in failed]
        reopened.open = len(failed) + sum(item.handover is not None for item in items) + step.size - len(items)
    elif step.size is not None:
        reopened.open = _graph(node.steps, step.id, steps, found)
    return reopened
