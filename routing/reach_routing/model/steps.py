"""A step as the ledger holds it, and what deciding about one needs to know of its task."""

from enum import StrEnum
from typing import Any, Literal, Protocol, Self

from pydantic import BaseModel, Json

from reach_routing.common.payload import Object
from reach_routing.model.plans import Node, Plan
from reach_routing.model.policies import RetryPolicy
from reach_routing.model.tenants import Overrun
from reach_routing.model.usage import Reporter
from reach_routing.model.waits import CurrentWait


class Status(StrEnum):
    """Of a task or a step. Only a step can be skipped, and only a task can need input."""

    PENDING = "PENDING"
    ROUTING = "ROUTING"
    DISPATCHED = "DISPATCHED"
    RUNNING = "RUNNING"
    RETRYING = "RETRYING"
    WAITING = "WAITING"
    NEED_HANDOVER = "NEED_HANDOVER"
    NEED_INPUT = "NEED_INPUT"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    TERMINATED = "TERMINATED"
    SKIPPED = "SKIPPED"


class Place(StrEnum):
    """Where a step is. One that is being routed, backs off or has ended has no place."""

    QUEUED = "queued"
    HELD = "held"
    RUNNING = "running"
    DEFERRED = "deferred"
    HANDOVER = "handover"
    SUSPENDED = "suspended"


FINAL = (Status.SUCCEEDED, Status.FAILED, Status.TERMINATED)
#: Those that a task can have.
STATUSES = tuple(status for status in Status if status is not Status.SKIPPED)


class Failure(BaseModel, frozen=True):
    code: str
    message: str


class Forwarded(BaseModel, frozen=True):
    agent: str
    to: str
    #: The at-most-once capability that the agent had served by then, if it was one.
    after_once: str | None = None


_AT_ONE_AGENT = {"tries", "throttles", "throttled_since", "unanswered", "busy_since", "unserved_by", "may_move"}


class History(BaseModel, frozen=True):
    """What routing and the failure policy remember of a step. The ledger stores it without reading it."""

    #: Its params are worked out and stored.
    prepared: bool = False
    approved: bool = False
    #: Failed attempts that count against the current agent's retries.
    tries: int = 0
    #: The (agent, capability) pairs that it has left, and never goes back to.
    left: tuple[tuple[str, str], ...] = ()
    failed_over: bool = False
    #: `refused`: some agent rejected the input. `declined`: the message of an agent's `failed_final`.
    refused: bool = False
    declined: str | None = None
    #: The agent that an `on_fail` rule named, and the rules that are used up.
    sent_to: str | None = None
    rules: tuple[int, ...] = ()
    losses: int = 0
    #: At the current agent: its 429s, and when the first came.
    throttles: int = 0
    throttled_since: int | None = None
    #: At the current agent: an attempt got no answer, and since when the agent has said that it is still at work.
    unanswered: bool = False
    busy_since: int | None = None
    #: The versions of the current agent's class that cannot serve it.
    unserved_by: tuple[str, ...] = ()
    #: Its backoff is long, and it takes any other candidate that is up instead.
    may_move: bool = False
    #: `policy/doubt.py` sets the next four. An at-most-once call may have happened, or is known to have.
    in_doubt: bool = False
    happened: bool = False
    #: The (agent, capability) that may have run it, and alone would know its idempotency key again.
    stays_with: tuple[str, str] | None = None
    #: A person has said to send it once more.
    resumed: bool = False
    code: str | None = None
    causes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    #: What the matching route set.
    timeout_ms: int | None = None
    retry_policy: RetryPolicy | None = None
    #: The rollout and the stage whose draw chose its agent.
    trial: tuple[str, int] | None = None
    #: How many times it runs, as the product of the sizes of the enclosing for_each steps.
    width: int = 1
    #: The agents that have handed it on. It now asks for the capability that the last one named.
    forwards: tuple[Forwarded, ...] = ()

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def leaving(self, offer: tuple[str | None, str | None]) -> Self:
        """The step never goes back there, and starts afresh at the next agent."""
        kept = {name: getattr(self, name) for name in self.model_fields_set - _AT_ONE_AGENT}
        return type(self)().but(**kept | {"left": (*self.left, offer)})

    def text(self) -> str:
        return self.model_dump_json(exclude_unset=True)

    @property
    def failure(self) -> Failure:
        return Failure(code=self.code or "agent_failed", message="; ".join(self.causes))


class Handover(BaseModel, frozen=True):
    id: str
    reason: str
    at: int
    note: str = ""
    expires_at: int | None = None


class Remote(BaseModel, frozen=True):
    """Work that goes on at an agent between attempts, such as an A2A task."""

    #: Whatever its protocol needs to find it again.
    id: str
    agent: str = ""
    capability: str = ""
    #: Marks the question that a person was last asked, and the params with which they answered it.
    question: str | None = None
    edited: tuple[str, ...] = ()
    #: In an outcome: there is nothing more to follow or to cancel.
    ended: bool = False


class Streamed(BaseModel, frozen=True):
    """What a step has in its task's stream."""

    #: Rises each time that the attempt takes back its chunks.
    run: int = 0
    count: int = 0
    #: When the last chunk came, and for remote work a digest of them all.
    at: int | None = None
    digest: str | None = None
    is_cut: bool = False


class Step(BaseModel, frozen=True):
    id: str
    status: Status = Status.ROUTING
    #: Rises with every change, so that an order about an older state does nothing.
    version: int = 0
    history: Json[History] = History()
    place: Place | None = None
    agent: str | None = None
    capability: str | None = None
    agent_version: str | None = None
    attempts: int = 0
    #: When its backoff ends.
    not_before: int | None = None
    waiting_since: int | None = None
    queued_at: int | None = None
    started_at: int | None = None
    #: Dependencies that have not ended.
    waits_for: int = 0
    #: When the sweeper looks at it, if nothing else has.
    due_at: int | None = None
    #: The running attempt: its token, its reply credential, and whether it is a probe or at-most-once.
    lease: str | None = None
    secret: str | None = None
    probe: int | None = None
    once: bool = False
    #: It has reported more progress than is kept.
    reports_capped: bool = False
    handover: Handover | None = None
    wait: CurrentWait | None = None
    #: How the wait of a `wait_for` or `sleep_ms` step has ended.
    woken: Literal["in_time", "timed_out"] | None = None
    #: How many checkpoints it has; how many of its agents' waits have ended, and the size of what they gave.
    checkpoints: int = 0
    waits_ended: int = 0
    wait_bytes: int = 0
    #: The agent that has its checkpoints, or that it was suspended at.
    resumes_at: str | None = None
    remote: Remote | None = None
    stream: Streamed | None = None
    error: Failure | None = None
    #: Warnings that the ledger added while an attempt ran. Routing's own warnings are in `history`.
    warnings: tuple[str, ...] = ()
    #: It ended without a result that its dependents can use.
    blocks: bool = False
    #: The budget that it does not fit, and that no running attempt can free room in.
    over_budget: Overrun | None = None
    blocked_by: str | None = None
    #: For a for_each or a nested workflow: how many steps it has, and how many are unfinished or failed.
    size: int | None = None
    open: int = 0
    failed: int = 0
    succeeded: int | None = None
    #: For a for_each: how many of its items exist, unless all do; and why it starts no more of them.
    made: int | None = None
    halted: Failure | None = None
    #: It has `repeat`, and `size` counts its rounds so far.
    is_loop: bool = False
    #: How many events its agents have published, and whether a reply's `meta` is stored for it.
    published: int = 0
    has_meta: bool = False
    #: Of its latest attempt, with its nested calls.
    cost_micros: int = 0

    @property
    def run_id(self) -> str:
        """The step's id, with a suffix after each forward, so that the next agent gets new idempotency keys."""
        return f"{self.id}>{len(self.history.forwards)}" if self.history.forwards else self.id

    def reporter(self, task_id: str) -> Reporter:
        return Reporter(task_id, self.id, self.lease, self.agent, self.capability)

    def node_in(self, plan: Plan) -> Node:
        """The step's node in the plan, with its capability replaced if the step has been forwarded."""
        node = plan.node(self.id)
        if not self.history.forwards:
            return node
        spec = node.spec.model_copy(update={"capability": self.history.forwards[-1].to, "approval": False})
        return node.model_copy(update={"spec": spec, "whole": True, "agent_id": None, "warning": None})


class Task(Protocol):
    """One task's values. They are read from the ledger only when asked for."""

    id: str
    #: How many steps its for_each steps have made, those of their workflows included.
    fanned_out: int
    #: An agent submitted it, or its top-level task, outside any attempt. So Reach cannot tell if it is a repeat.
    is_agents_own: bool

    @property
    def plan(self) -> Plan: ...
    @property
    def metadata(self) -> Object: ...
    @property
    def session_id(self) -> str | None: ...
    @property
    def callers(self) -> tuple[str, ...]:
        """The agents that wait for this task, outermost first."""

    @property
    def calling_tools(self) -> tuple[str, ...]:
        """The capabilities of the last of those agents that wait for this task."""

    @property
    def hops_left(self) -> int: ...
    def earlier_calls(self, step_id: str, capability: str) -> list[Step]:
        """Records that this step calls the capability. Returns such steps from other attempts of its callers."""

    def params(self, step_id: str) -> Object:
        """The step's own params, else those of its workflow. "" gives the task's."""

    def shown(self, step: Step) -> Object:
        """The params that a person saw and let through, else `params`."""

    def items(self, step_id: str) -> list[Any]:
        """The whole list of a for_each whose items are not all made yet."""

    def item(self, step_id: str) -> Any: ...
    def result(self, step_id: str) -> Any: ...
    def signal_data(self, step_id: str) -> str:
        """What woke a `wait_for` step, as JSON text."""

    def results(self, step_ids: list[str]) -> list[str]:
        """As JSON text; refuses more than one join may gather."""

    def steps(self, step_ids: list[str]) -> list[Step]: ...
