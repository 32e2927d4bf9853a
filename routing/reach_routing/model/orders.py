"""What can be done with a step. Routing decides on an order, and the ledger carries it out (`orders.lua`)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from reach_routing.common.payload import dumps
from reach_routing.model.plans import Node, Planned, within
from reach_routing.model.steps import Failure, History, Status, Step
from reach_routing.model.waits import WaitKind

#: The fields of orders that hold a user's JSON text.
PAYLOADS = ("params", "unaccepted", "result", "shown", "meta", "items")


@dataclass(kw_only=True, slots=True)
class Order:
    kind: str
    step: str = ""
    version: int = 0
    #: These replace what is stored, when given.
    history: str | None = None
    params: str | None = None
    #: The result of an at-most-once call that the step did not accept, for a person to see.
    unaccepted: str | None = None
    #: Why the step's `require` refused the result of the attempt that this follows from.
    unmet: Failure | None = None
    #: The `meta` of the reply that this follows from.
    meta: str | None = None

    def about(self, step: Step, history: History, params: str | None = None) -> "Order":
        self.step, self.version, self.params = step.id, step.version, params
        self.history = None if history is step.history else history.text()
        return self

    def size_of_texts(self) -> int:
        """Roughly how many characters of payload the order carries."""
        size = len(self.history or "")
        for name in PAYLOADS:
            if text := getattr(self, name, None):
                size += len(text)
        for child in getattr(self, "children", ()):
            size += len(child.item or "")
        return size


@dataclass(kw_only=True, slots=True)
class Queue(Order):
    kind: str = "queue"
    agent: str
    capability: str
    #: No candidate can take it now, so it waits for this one.
    wait: bool
    why: str
    #: Other candidates, assumed healthy without asking Redis. The ledger refuses the order if one is not.
    rivals: Sequence[str] = ()
    #: Lower-ranked agents whose health was not read. The ledger refuses the order if one waits for a half-open probe.
    outranked: Sequence[str] = ()
    #: Only workers with this version of the agent's class get the message.
    for_version: str | None = None
    message: str = ""


@dataclass(kw_only=True, slots=True)
class End(Order):
    kind: str = "finish"
    status: Status
    result: str | None = None
    error: Failure | None = None
    blocks: bool = False


@dataclass(kw_only=True, slots=True)
class NewStep:
    """A step that is about to exist."""

    id: str
    needs: list[str] = field(default_factory=list)
    dependents: list[str] = field(default_factory=list)
    item: str | None = None
    #: For an item: the step whose dependencies it sees as its own.
    upstream_of: str | None = None
    history: str | None = None


@dataclass(kw_only=True, slots=True)
class Expand(Order):
    kind: str = "expand"
    children: list[NewStep]
    #: How many the step has in all. If these are only the first, `items` is the whole list, for the later orders.
    size: int
    items: str | None = None
    #: For a for_each: it starts no more items once their results are larger than this.
    most_bytes: int | None = None
    #: What it adds to the task's `fanned_out`.
    fans_out: int = 0


@dataclass(kw_only=True, slots=True)
class NextRound(Order):
    kind: str = "next_round"
    round: NewStep
    #: What it adds to the task's `fanned_out`.
    fans_out: int


@dataclass(kw_only=True, slots=True)
class HandOver(Order):
    kind: str = "hand_over"
    reason: str
    #: The params that the person sees, as JSON text.
    shown: str = ""
    note: str = ""


@dataclass(kw_only=True, slots=True)
class Retry(Order):
    kind: str = "retry"
    delay_ms: int
    #: How much longer the sweeper waits, when a Celery countdown should get there first.
    grace_ms: int = 0
    #: The sweeper looks at once for another agent that is up.
    look_now: bool = False


@dataclass(kw_only=True, slots=True)
class Wait(Order):
    """The step stays with its agent, out of any queue, and is routed again after this long."""

    kind: str = "wait"
    for_ms: int


@dataclass(kw_only=True, slots=True)
class Reroute(Order):
    kind: str = "reroute"
    shown: str | None = None
    #: Its params have changed, so its checkpoints no longer hold.
    is_edited: bool = False


@dataclass(kw_only=True, slots=True)
class Suspend(Order):
    """The step holds nothing until what it waits for comes or `for_ms` has passed, and is then routed again."""

    kind: str = "suspend"
    waits_for: WaitKind
    #: What its agent calls the wait. None for a step that is nothing but a wait, and for a wait on a call.
    wait_id: str | None = None
    name: str | None = None
    for_ms: int | None = None
    #: JSON text, with `question` and `schema`.
    question: str | None = None
    call: str | None = None


@dataclass(kw_only=True, slots=True)
class Forward(Order):
    """The step leaves its agent, and is routed as one that asks for this capability, with these params."""

    kind: str = "forward"
    capability: str
    shown: str


@dataclass(kw_only=True, slots=True)
class Defer(Order):
    kind: str = "defer"
    timeout_ms: int


@dataclass(kw_only=True, slots=True)
class Replan(Order):
    """Replaces a free-text task's planning step with the steps that it planned."""

    kind: str = "replan"
    digest: str
    fields: dict[str, str]
    children: list[NewStep]
    why: str

    @classmethod
    def to(cls, planned: Planned) -> "Replan":
        plan = planned.plan
        fields = planned.fields | {"plan": plan.text, "outline": plan.outline, "params:": planned.params}
        return cls(digest=plan.digest, fields=fields, children=new_steps(plan.steps), why=dumps(planned.why))


def new_steps(steps: dict[str, Node], scope: str = "", history: str | None = None) -> list[NewStep]:
    return [
        NewStep(
            id=within(scope, name),
            needs=[within(scope, each) for each in node.spec.depends_on],
            dependents=[within(scope, each) for each in node.dependents],
            history=history,
        )
        for name, node in steps.items()
    ]


def fail(node: Node, error: Failure) -> End:
    return End(status=Status.FAILED, error=error, blocks=not node.spec.optional)
