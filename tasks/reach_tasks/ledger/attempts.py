"""An attempt in the ledger: its claim, its lease, and its end."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.model.observations import Observation
from reach_routing.model.orders import Order, Suspend
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Step
from reach_routing.model.tenants import Overrun
from reach_routing.policy.sessions import Writes
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.payloads import Parcel
from reach_tasks.ledger.records import Progress, TaskView
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger

_PUBLISHED = "published:"


@dataclass(slots=True)
class Claim:
    step: Step
    #: Its dependencies' results as JSON text; None when they are more than a join may gather.
    upstream: dict[str, str] | None
    #: A rate limit books calls slightly ahead.
    wait_ms: int
    signing_secret: str | None
    #: Its `checkpoints` and the `waits` that have ended, if it has any.
    journal: Object


@dataclass(kw_only=True, slots=True)
class Ending:
    """What is recorded with an attempt's outcome."""

    #: The capability that it is counted under.
    label: str
    agent_ms: float | None
    agent_version: str | None
    closes_breaker: bool
    session: Writes | None
    observation: Observation | None
    #: For a step that a shadow stage is to copy.
    drawn: Object | None = None
    #: Only if its lease has run out.
    if_expired: bool


class RemoteWork(NamedTuple):
    entries: list[str]
    now: int
    next_at: int | None


class Attempts:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger = redis, ledger

    def claim(
        self,
        task_id: str,
        step_id: str,
        agent_id: str,
        lease: str,
        secret: str,
        worker: str,
        once: dict[str, bool] | None,
    ) -> tuple[Progress, Claim | None]:
        """`once` has the capabilities that the worker's own class marks as at-most-once."""
        args = {"task": task_id, "step": step_id, "agent": agent_id, "lease": lease, "secret": secret, "worker": worker}
        reply = self._redis.run("claim", args | {"max_gather_bytes": settings().max_gather_bytes, "once": once})
        progress = Progress.opened(self._ledger, task_id, reply)
        return progress, self._claimed(progress.task, reply) if "step" in reply else None

    def _claimed(self, task: TaskView, reply: Object) -> Claim | None:
        """Reads what was too large for the script to send along."""
        task.known |= reply["fields"]
        task.snapshot = reply.get("snapshot")
        task.payloads.take(reply)
        if task.state.snapshot and self._ledger.sessions.snapshot_of(task) is None:
            return None  # the task has been stopped since
        if upstream := reply.get("upstream"):
            upstream = dict(zip(upstream, task.payloads.unpack_all(list(upstream.values())), strict=True))
        journal = self._ledger.journals.read(task, reply["journals"]) if "journals" in reply else {}
        step = Step.model_validate(reply["step"])
        return Claim(step, upstream, reply["wait_ms"], reply.get("signing_secret"), journal)

    def finish(self, task: TaskView, step: Step, order: Order, outcome: Outcome, ending: Ending) -> Progress:
        has_failed = outcome.kind not in (Kind.SUCCESS, Kind.DEFERRED) and not isinstance(order, Suspend)
        remote = outcome.remote and outcome.remote.model_copy(
            update={"agent": step.agent, "capability": step.capability}
        )
        attempt = {
            "outcome": outcome.kind,
            "label": ending.label,
            "agent_ms": ending.agent_ms,
            "agent_version": ending.agent_version,
            "error": {"code": outcome.code, "message": outcome.cause} if has_failed else None,
            "blamed": outcome.blames_agent,
            "unanswered": outcome.is_unanswered,
            "excused": outcome.is_excused or None,
            "observation": ending.observation and ending.observation[:4],
            "drawn": ending.drawn,
        }
        parcel = Parcel()
        args = {
            "task": task.id,
            "step": step.id,
            "lease": step.lease,
            "order": parcel.order(order),
            "attempt": attempt,
            "closes_breaker": ending.closes_breaker,
            "session": ending.session,
            "if_expired": ending.if_expired,
            "remote": remote,
            "usage": self._ledger.usage.priced(outcome.usage) if outcome.usage else None,
        }
        return Progress.of(task, task.payloads.run("finish", args, parcel))

    def admit_request(self, task: TaskView, step: Step) -> int:
        """Ask before each call that an attempt makes to a model. Gives the milliseconds to wait first, under its quota.

        Raises `budget_exceeded` if a budget of its task is spent. The claim has counted the attempt's first request.
        """
        reply = self._redis.run("admit_request", {"task": task.id, "step": step.id, "lease": step.lease})
        if "stale" in reply:
            raise ReachError("cancelled", "the attempt that makes this call has ended")
        if "over_budget" in reply:
            raise Overrun(**reply["over_budget"]).error
        return int(reply["wait_ms"])

    def find(self, agent_id: str, lease: str) -> tuple[TaskView, Step] | None:
        """The attempt with this lease, while it goes on."""
        if (ref := self._redis.ask("HGET", keys.RUNNING + agent_id, lease)) is None:
            return None
        task_id, _, step_id = ref.decode().partition("|")
        progress, [step] = self._ledger.tasks.with_steps(task_id, [step_id])
        return (progress.task, step) if step.lease == lease else None

    def is_leased(self, task_id: str, step_id: str) -> bool:
        return self._redis.ask("ZSCORE", keys.LEASES, f"{task_id}|{step_id}") is not None

    def add_progress(self, task: TaskView, step: Step, data: str) -> bool:
        """False once this attempt's reports are no longer kept."""
        if step.reports_capped:
            return False
        parcel = Parcel()
        args = {"task": task.id, "step": step.id, "lease": step.lease, "data": parcel.text(data)}
        return "recorded" in task.payloads.run("add_progress", args, parcel)

    def add_warning(self, task: TaskView, step: Step, text: str) -> None:
        self._redis.run("add_warning", {"task": task.id, "step": step.id, "lease": step.lease, "text": text})

    def has_published(self, task: TaskView, mark: str) -> bool:
        return task.text(_PUBLISHED + mark) is not None

    def note_published(self, task: TaskView, step: Step, mark: str, name: str, subscribers: int) -> None:
        event = {"field": _PUBLISHED + mark, "name": name, "subscribers": subscribers}
        self._redis.run("note_published", {"task": task.id, "step": step.id} | event)

    def tell_breaker(self, task_id: str, step: Step, action: Literal["count", "open"]) -> int:
        """Gives the agent's failures in a row; 0 for an attempt that is stale."""
        args = {"action": action, "agent": step.agent, "task": task_id, "step": step.id, "lease": step.lease}
        return int(self._redis.run("breaker", args)["failures"])

    def take_remote_work(self, agent_id: str, most: int, loan_ms: int) -> RemoteWork:
        reply = self._redis.run("take_remote", {"agent": agent_id, "most": most, "loan_ms": loan_ms})
        return RemoteWork(reply.get("entries", []), reply["now"], reply.get("next_at"))

    def put_back_remote_work(self, agent_id: str, entry: str, due_at: int | None) -> None:
        """With no time, it is done."""
        key = keys.REMOTE + agent_id
        self._redis.ask(*(("ZREM", key, entry) if due_at is None else ("ZADD", key, "XX", due_at, entry)))
