"""A plan is a task's own copy of what it will run: checked, with names resolved and workflows written out."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from pydantic import BaseModel

from reach_routing.common.payload import Object, dumps
from reach_routing.model.cards import PLANNING
from reach_routing.model.catalog import TO_BE_PLANNED, Resolved
from reach_routing.model.workflows import StepSpec

MAIN = "main"
#: The marks in a step's id, as in `a[3]@2/b`.
ITEM_OPENS, ITEM_CLOSES, NESTS, ROUND = "[", "]", "/", "@"


class Node(BaseModel, frozen=True, defer_build=True):
    spec: StepSpec
    dependents: list[str] = []
    #: The steps of the workflow that this step runs.
    steps: dict[str, "Node"] = {}
    #: A later step of a `chain`: it inherits params from the step before it, not from the task.
    hop: bool = False
    #: Is sent its params whole, so a schema may refuse them.
    whole: bool = False
    #: Goes to this agent, whatever the routes say.
    agent_id: str | None = None
    warning: str | None = None

    @property
    def cuts(self) -> bool:
        """Whether each agent is sent only the params that its schema declares."""
        return self.spec.inherits and not self.whole


class Plan(BaseModel, frozen=True, defer_build=True):
    """A step's id is its path: `a`, `a[3]` for an item, `a@2` for a round, `a/b` inside a nested workflow."""

    steps: dict[str, Node]

    @classmethod
    def single(cls, name: Resolved, *, approval: bool = False, whole: bool = True) -> Self:
        step_id = PLANNING if name == TO_BE_PLANNED else MAIN
        spec = StepSpec.model_construct(id=step_id, capability=name.capability, approval=approval)
        return cls(steps={step_id: Node(spec=spec, whole=whole, agent_id=name.agent_id, warning=name.warning)})

    @cached_property
    def text(self) -> str:
        return self.model_dump_json(exclude_unset=True)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.text)

    @cached_property
    def capabilities(self) -> set[str]:
        return {node.spec.capability for node in walk(self.steps) if node.spec.capability and not self.is_planning}

    @cached_property
    def is_planning(self) -> bool:
        """Whether this is the one-step plan that works out what a free-text task should run."""
        return PLANNING in self.steps and self.steps[PLANNING].agent_id == TO_BE_PLANNED.agent_id

    @cached_property
    def outline(self) -> str:
        """The ids of the steps and of the last ones, as JSON: all that a task's document needs of the plan."""
        return dumps({"steps": list(self.steps), "last": last_steps(self.steps)})

    def node(self, step_id: str) -> Node:
        if step_id in self.steps:
            return self.steps[step_id]
        first, *rest = re.sub(r"\[\d+\]|@\d+", "", step_id).split(NESTS)
        node = self.steps[first]
        for name in rest:
            node = node.steps[name]
        return node


@dataclass
class Planned:
    """The plan and the params that were worked out for a free-text task."""

    plan: Plan
    params: str
    #: For the trace.
    why: Object = field(default_factory=dict)
    #: More to keep with the task.
    fields: dict[str, str] = field(default_factory=dict)


def digest_of(plan_text: str) -> str:
    return hashlib.sha256(plan_text.encode()).hexdigest()[:24]


def walk(steps: dict[str, Node]) -> Iterator[Node]:
    for node in steps.values():
        yield node
        yield from walk(node.steps)


def last_steps(steps: dict[str, Node]) -> list[str]:
    return [name for name, node in steps.items() if not node.dependents]


def is_item(step_id: str) -> bool:
    return step_id.endswith(ITEM_CLOSES)


def item_ids(step_id: str, count: int, first: int = 0) -> list[str]:
    return [f"{step_id}{ITEM_OPENS}{index}{ITEM_CLOSES}" for index in range(first, first + count)]


def round_id(loop_id: str, number: int) -> str:
    return f"{loop_id}{ROUND}{number}"


def round_of(step_id: str) -> tuple[str, int]:
    """A round's loop and its number, from 1. For any other step, itself and 0."""
    loop_id, _, number = step_id.rpartition(ROUND)
    return (loop_id, int(number)) if loop_id and number.isdecimal() else (step_id, 0)


def is_round(step_id: str) -> bool:
    return round_of(step_id)[1] > 0


def is_item_or_round(step_id: str) -> bool:
    """An item or a round: one of many runs of a written step, with no dependents of its own."""
    return is_item(step_id) or is_round(step_id)


def scope_of(step_id: str) -> str:
    """The step whose workflow this one belongs to; "" at the top."""
    return step_id.rpartition(NESTS)[0]


def parent_of(step_id: str) -> str:
    """The step that gathers this one's result; "" at the top."""
    if is_round(step_id):
        return round_of(step_id)[0]
    return step_id.rpartition(ITEM_OPENS)[0] if is_item(step_id) else scope_of(step_id)


def within(scope: str, name: str) -> str:
    return f"{scope}{NESTS}{name}" if scope else name


def sibling(step_id: str, name: str) -> str:
    return within(scope_of(step_id), name)
