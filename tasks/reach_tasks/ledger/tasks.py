"""The changes of a task: storing it, routing its steps, and what people do to it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object, dumps
from reach_routing.model.observations import Observation
from reach_routing.model.orders import NewStep, Order
from reach_routing.model.steps import Failure, Step
from reach_routing.model.tenants import Overrun
from reach_routing.policy.reopening import Reopened
from reach_tasks.ledger import keys
from reach_tasks.ledger.batching import TIMEOUT_S
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.packing import SMALLEST_BLOB
from reach_tasks.ledger.payloads import Parcel, Payloads
from reach_tasks.ledger.records import Head, Progress, State, TaskView, not_found
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger


Refusal = Literal[
    "late", "revision", "caller", "conflict", "deleted", "unknown", "session_busy", "overloaded", "unmeasured"
]
_LATE_MARGIN_MS = 300
_RESETS_A_PAGE, _SCANNED_A_PAGE = 200, 2000
#: How long staged resets outlast a process that dies before it uses them.
_STAGED_MS = 600_000


class ParentAttempt(BaseModel, frozen=True):
    """The running attempt that makes a nested call."""

    task: str
    step: str
    lease: str


@dataclass(kw_only=True)
class NewTask:
    """What `lua/submit.lua` stores, with the head of the task's view."""

    task: str
    state: Object
    fields: dict[str, str | None]
    new_steps: list[NewStep]
    #: For its first steps, by the fleet at `revision`.
    orders: list[Order] = field(default_factory=list)
    revision: int
    fingerprint: str | None
    delay_ms: int | None
    start_at: int | None
    caller: ParentAttempt | None
    #: Store it as already failed with this.
    refusal: Failure | None = None
    #: It follows from accepted work, as an event's delivery does, so it is stored even if its tenant's budget is spent.
    is_owed: bool = False
    #: Store nothing; only look for the task that it repeats.
    only_recall: bool = False

    def cost(self, head: Head) -> float:
        """Of storing it, in the units of the scripts' budget (`lua/lib/tasks.lua`)."""
        steps = len(self.new_steps) + sum(1 + len(getattr(order, "children", ())) for order in self.orders)
        size = sum(len(text) for text in self.fields.values() if text)
        size += len(dumps(head.metadata)) if head.metadata else 0
        return 4 + steps + (size + sum(order.size_of_texts() for order in self.orders)) / 2000


@dataclass(slots=True)
class Stored:
    refused: Refusal | None = None
    #: The task that it repeats.
    existing: str | None = None
    #: Where it stands, if any step is left to route.
    progress: Progress | None = None
    #: Redis gave no answer about it. If it may exist all the same, this has its `task_id`, and the outage as its cause.
    error: ReachError | None = None


class _Packed(NamedTuple):
    view: TaskView
    args: Object
    parcel: Parcel


class Completion(NamedTuple):
    """A finished task, lent to one process for its completion hooks."""

    task: TaskView
    #: A JSON list.
    listeners: str | None


class Tasks:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger = redis, ledger

    def payloads(self, task_id: str, head: Head) -> Payloads:
        return Payloads(self._redis, task_id, head.session_key, self._ledger.history.copy)

    def submit(self, page: Sequence[tuple[TaskView, NewTask]]) -> list[Stored]:
        """One run of the script stores them all, in order."""
        packed = [_packed(view, new) for view, new in page]
        stored = self._submit(packed, measure=False)
        if again := [place for place, each in enumerate(stored) if each.refused == "unmeasured"]:
            for place, each in zip(again, self._submit([packed[place] for place in again], measure=True), strict=True):
                stored[place] = each
        return stored

    def _submit(self, page: list[_Packed], *, measure: bool) -> list[Stored]:
        server, may_have_run = self._ledger.server, False
        try:
            if measure:
                self._share_free_memory(page)
            late = {"not_after": server.estimated_now_ms() + int(TIMEOUT_S * 1000) - _LATE_MARGIN_MS}
            calls = [view.payloads.call(args | late, parcel, is_new=True) for view, args, parcel in page]
            may_have_run = True
            replies = self._redis.run_many("submit", calls) if calls[1:] else [self._redis.run("submit", *calls[0])]
        except StoreUnavailable as outage:
            return [Stored(error=_unanswered(each.view.id, outage, may_have_run and outage.sent)) for each in page]
        server.saw_time(replies[0]["now"])
        return [_stored(each, reply) for each, reply in zip(page, replies, strict=True)]

    def _share_free_memory(self, page: list[_Packed]) -> None:
        """Hosted Redis allows no INFO inside a script."""
        used, most = self._ledger.server.memory()
        free = int(most * settings().memory_share - used) if most else 2**40
        for each in page:
            each.args["free_bytes"] = free
            free -= 2000 + sum(map(len, [*each.args["fields"].values(), *each.parcel.blobs.values()]))

    def add_listener(self, task_id: str, listener: str) -> None:
        self._ledger.history.bring_back(task_id)
        self._redis.run("add_listener", {"task": task_id, "listener": listener})

    def open(self, task_id: str) -> TaskView:
        return self.with_steps(task_id, [])[0].task

    def with_steps(self, task_id: str, step_ids: list[str] | None) -> tuple[Progress, list[Step]]:
        """With None, all of them. A deadline that has passed takes effect."""
        reply = self._redis.run("read_steps", {"task": task_id, "steps": step_ids or []})
        progress = Progress.opened(self._ledger, task_id, reply)
        if step_ids is not None:
            return progress, [Step.model_validate(step) for step in reply.get("steps", ())]
        pages = self._scan("HSCAN", keys.TASK + task_id, "step:*")
        steps = {step.id: step for page in pages for step in map(Step.model_validate_json, page[1::2])}
        return progress, list(steps.values())

    def _scan(self, command: str, key: str, pattern: str) -> Iterator[list[bytes]]:
        cursor = None
        while cursor != b"0":
            cursor, page = self._redis.ask(command, key, cursor or 0, "MATCH", pattern, "COUNT", _SCANNED_A_PAGE)
            yield page

    def fields(self, task_id: str, names: list[str]) -> list[str | None]:
        return [text and text.decode() for text in self._redis.ask("HMGET", keys.TASK + task_id, *names)]

    def field_names(self, task_id: str, prefix: str) -> set[str]:
        return {name.decode() for page in self._scan("HSCAN", keys.TASK + task_id, f"{prefix}*") for name in page[::2]}

    def calls_of(self, task_id: str) -> list[str]:
        """The tasks that its agents submitted."""
        return list({each.decode() for page in self._scan("SSCAN", keys.CALLS + task_id, "*") for each in page})

    def note_once_call(self, task_id: str, step_id: str, capability: str, *, only_read: bool) -> list[tuple[str, Step]]:
        """Gives the steps by which another attempt of a caller reached the capability, each with its task's id."""
        args = {"task": task_id, "step": step_id, "capability": capability, "only_read": only_read}
        refs = [ref.partition("|") for ref in self._redis.run("note_once_call", args).get("refs", ())]
        texts = self._redis.exchange(*(("HGET", keys.TASK + each, f"step:{step}") for each, _, step in refs))
        return [(ref[0], Step.model_validate_json(text)) for ref, text in zip(refs, texts, strict=True) if text]

    def advance(self, task: TaskView, orders: list[Order], revision: int) -> tuple[Progress, int]:
        """Also gives how many of the orders it got to. The rest are to be decided again."""
        parcel = Parcel()
        args = {"task": task.id, "orders": [parcel.order(order) for order in orders], "revision": revision}
        reply = task.payloads.run("advance", args, parcel)
        return Progress.of(task, reply), reply["done"]

    def catch_up(self, task_id: str) -> tuple[Progress | None, Sequence[str]]:
        """One more run of a task's jobs. Gives its progress unless it is gone, and the tasks that are still behind."""
        reply = self._redis.run("catch_up", {"task": task_id})
        return None if "gone" in reply else Progress.opened(self._ledger, task_id, reply), reply.get("behind", ())

    def cancel(self, task_id: str, by: str, retries: int | None = None) -> tuple[State, Sequence[str]]:
        """Also gives the tasks that it has left behind."""
        reply = self._redis.run("cancel", {"task": task_id, "by": by, "round": retries})
        if "gone" in reply:
            raise not_found(task_id)
        return State.model_validate(reply["state"]), reply.get("behind", ())

    def reopen(
        self, task: TaskView, steps: list[Reopened], at_the_top: int, by: str, budget: int | None, *, with_caller: bool
    ) -> Progress:
        """Recorded only if the task is as it was read."""
        name, firsts = os.urandom(16).hex(), range(0, len(steps), _RESETS_A_PAGE)
        for first in firsts:
            page = to_json(steps[first : first + _RESETS_A_PAGE])
            self._redis.exchange(("LPUSH", keys.RESETS + name, page), ("PEXPIRE", keys.RESETS + name, _STAGED_MS))
        seen = {"task": task.id, "ended_at": task.state.ended_at, "handovers": task.state.handovers}
        args = {"list": name, "pages": len(firsts), "open": at_the_top, "by": by, "with_caller": with_caller}
        reply = self._redis.run("reopen", seen | args | {"most_bytes": settings().max_gather_bytes, "budget": budget})
        if "recorded" not in reply:
            self._redis.ask("UNLINK", keys.RESETS + name)
        return Progress.of(task, reply)

    def delete(self, task_id: str) -> tuple[State | None, Sequence[str]]:
        """Gives the state of a task that is unfinished, and so stays; and the tasks that it has left behind."""
        reply = self._redis.run("delete", {"task": task_id})
        if "gone" in reply:
            raise not_found(task_id)
        return State.model_validate(reply["state"]) if "state" in reply else None, reply.get("behind", ())

    def rate(self, task_id: str, rating: str, by: str, observations: list[Observation]) -> tuple[str, bool]:
        """The rating that counts, and whether it is this one."""
        args = {"task": task_id, "rating": rating, "by": by, "observations": [dumps(each) for each in observations]}
        if "gone" in (reply := self._redis.run("rate_task", args)):
            raise not_found(task_id)
        return reply["rating"], "recorded" in reply

    def begin_completion(self, task_id: str) -> Completion | None:
        """None if there is nothing to do, or another process is doing it."""
        reply = self._redis.run("begin_completion", {"task": task_id})
        if "head" not in reply:
            return None
        return Completion(Progress.opened(self._ledger, task_id, reply).task, reply.get("listeners"))

    def end_completion(self, done: Completion) -> None:
        args = {"task": done.task.id, "ended_at": done.task.state.ended_at, "listeners": done.listeners}
        self._redis.run("end_completion", args)


def _packed(view: TaskView, new: NewTask) -> _Packed:
    parcel = Parcel()
    fields = {name: parcel.field(name, text) for name, text in new.fields.items() if text is not None}
    fields["head"] = _packed_head(view.head, parcel)
    args = vars(new) | {"fields": fields, "orders": [parcel.order(order) for order in new.orders]}
    return _Packed(view, args, parcel)


def _stored(packed: _Packed, reply: Object) -> Stored:
    if "failed" in reply:
        error = ReachError("internal_error", f"Redis failed while it stored task {packed.view.id}: {reply['failed']}")
        error.task_id = packed.view.id
        return Stored(error=error)
    packed.view.payloads.note_written(packed.parcel, reply)
    if "over_budget" in reply:
        return Stored(error=Overrun(**reply["over_budget"]).error)
    has_more = "state" in reply and ("ready" in reply or "woken" in reply)
    return Stored(reply.get("refused"), reply.get("existing"), Progress.of(packed.view, reply) if has_more else None)


def _unanswered(task_id: str, outage: StoreUnavailable, may_exist: bool) -> StoreUnavailable:
    if not may_exist:
        return StoreUnavailable(outage.code, outage.message)
    doubt = f"If only its reply was lost, the task may exist, as {task_id}"
    error = StoreUnavailable(message=f"{outage.message}. {doubt}; an idempotency_key makes sending it again safe.")
    error.task_id, error.__cause__ = task_id, outage
    return error


def _packed_head(head: Head, parcel: Parcel) -> str:
    if head.metadata and len(text := dumps(head.metadata)) >= SMALLEST_BLOB:
        head = head.model_copy(update={"metadata": {}, "packed_metadata": parcel.text(text)})
    return head.model_dump_json(exclude_defaults=True)
