"""A task as the ledger holds it, and a view of it that reads payloads only when they are needed."""

import json
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from reach_routing.common.payload import Object
from reach_routing.model.plans import Plan, digest_of, scope_of
from reach_routing.model.steps import FINAL, Failure, Status, Step
from reach_routing.model.tenants import own_tenant
from reach_routing.model.usage import Usage
from reach_routing.workflows.inputs import own_params
from reach_tasks.ledger import keys
from reach_tasks.ledger.packing import unpacked_size
from reach_tasks.ledger.payloads import is_packed
from reach_tasks.ledger.payloads import not_found as not_found
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger
    from reach_tasks.ledger.copies import Copy

_PAGE, _PAGE_OF_LARGE = 500, 16
#: Format 1 stored this in place of an item's large params, which are then worked out again.
_NOT_KEPT = "false"


class Head(BaseModel, frozen=True, cache_strings="keys"):
    """What never changes about a task."""

    trace_id: str
    #: The parent span of its attempts.
    traceparent: str | None = None
    #: The capability or workflow that was asked for.
    name: str
    #: The alias or near name that was used for it.
    asked: str | None = None
    owner: str = ""
    #: Read `tenant`. None if that is the owner's own.
    for_tenant: str | None = None
    #: Its session and its idempotency key are kept under its tenant as well as its owner.
    is_scoped: bool = False
    #: For free text: what its plan may call.
    may_call: tuple[str, ...] = ("*",)
    session_id: str | None = None
    #: Read `TaskView.metadata`. What is large is stored packed instead, so that a head stays cheap to list.
    metadata: Object = {}
    packed_metadata: str | None = None
    callback_url: str | None = None
    callers: tuple[str, ...] = ()
    calling_tools: tuple[str, ...] = ()
    hops_left: int | None = None
    #: It descends from a task that an agent submitted outside any attempt.
    agents_own: bool = False
    #: For an envelope message that expects no reply: its type and fields.
    envelope: Object | None = None
    #: For a copy, its judge and the calls below them: the tenant of the real task.
    shadow: str | None = None

    @property
    def tenant(self) -> str:
        return self.for_tenant or own_tenant(self.owner)

    @property
    def scope(self) -> str:
        """Whose sessions, idempotency keys and past plans it shares."""
        return keys.scope(self.owner, self.tenant if self.is_scoped else None)

    @property
    def session_key(self) -> str | None:
        return self.session_id and keys.owned(self.scope, self.session_id)

    @property
    def trace(self) -> Object:
        """For the head of a task that follows from this one."""
        return {"trace_id": self.trace_id, "traceparent": self.traceparent}


class Stopped(BaseModel, frozen=True):
    status: Status
    error: Failure
    #: It is a call that its caller's failure cancelled.
    with_caller: bool = False


class State(BaseModel, frozen=True):
    """What changes about a task; the scripts keep more than is read here."""

    status: Status = Status.PENDING
    #: The digest of its plan.
    plan: str
    band: int = 2
    workflow: bool = False
    created_at: int = 0
    #: From `countdown` or `eta`.
    start_at: int | None = None
    ended_at: int | None = None
    agent: str | None = None
    #: That of the latest step to fail.
    failed_agent: str | None = None
    stopped: Stopped | None = None
    handovers: int = 0
    #: Its open questions, and those of the calls below it.
    questions: int = 0
    #: While a step is suspended: the `kind` of the latest wait, and `since` when.
    waiting: Object | None = None
    #: It has made nested calls.
    calls: bool = False
    #: The task and the step whose agent made this call.
    caller: str | None = None
    caller_step: str | None = None
    #: Its callback or Celery link has yet to be sent.
    follow_up: bool = False
    #: How often `reach retry` has reopened it.
    round: int = 0
    reopened_at: int | None = None
    fanned_out: int = 0
    deadline_ms: int | None = None
    #: In millionths of a dollar.
    budget: int | None = None
    #: It, or a call below it, has begun an attempt at an at-most-once capability.
    reached_once: bool = False
    #: Its `version:` fields name the agents' versions. In a task from format 1, only its steps do.
    notes_versions: bool = False
    #: Over every attempt and nested call.
    usage: Usage = Usage()
    #: None until it has a stream.
    stream_bytes: int | None = None
    #: The key of its session, and the snapshot of it that the task holds.
    session: str | None = None
    snapshot: str | None = None
    #: Work on it that was too large for one run of a script (`lua/lib/jobs.lua`).
    jobs: tuple[Object, ...] = ()

    @property
    def is_final(self) -> bool:
        return self.status in FINAL


_plans: OrderedDict[str, Plan] = OrderedDict()


class TaskView:
    """Implements `reach_routing.model.steps.Task`. `known` holds fields of the task's hash that need no read."""

    def __init__(
        self, ledger: "Ledger", task_id: str, head: Head, state: State, known: dict[str, str | None] | None = None
    ) -> None:
        self.ledger = ledger
        self.id, self.head, self.state = task_id, head, state
        self.session_id, self.callers, self.calling_tools = head.session_id, head.callers, head.calling_tools
        self.known, self.fanned_out = known or {}, state.fanned_out
        self.is_agents_own = head.agents_own
        self.payloads = ledger.tasks.payloads(task_id, head)
        self.snapshot: str | None = None
        self._parsed: dict[str, Any] = {}
        #: Set for an archived task, which is then read from this and not from Redis.
        self.copy: Copy | None = None

    def read_from(self, copy: "Copy") -> None:
        self.copy = copy
        self.payloads.take({"blobs": copy.blobs})

    def read_from_archive(self) -> None:
        """For a task that has left Redis since it was opened."""
        if copy := self.ledger.history.copy(self.id):
            self.read_from(copy)

    def named(self, prefix: str) -> list[str]:
        """The rest of each field's name that starts so."""
        names = self.copy.fields if self.copy else self.ledger.tasks.field_names(self.id, prefix)
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    @cached_property
    def metadata(self) -> Object:
        packed = self.head.packed_metadata
        return json.loads(self.payloads.unpack(packed)) if packed else self.head.metadata

    @cached_property
    def plan(self) -> Plan:
        if (plan := _plans.get(self.state.plan)) is None:
            if (text := self.text("plan")) is None:
                raise not_found(self.id)
            plan = Plan.model_validate_json(text)
            _plans[digest_of(text)] = plan  # free text may have been planned since `state` was read
            if len(_plans) > 256:
                _plans.popitem(last=False)
        return plan

    @property
    def hops_left(self) -> int:
        """How many more calls may nest under this task."""
        return settings().max_hops if self.head.hops_left is None else self.head.hops_left

    def earlier_calls(self, step_id: str, capability: str) -> list[Step]:
        return [step for _, step in self.calls_beside(step_id, capability, only_read=False)]

    def calls_beside(self, step_id: str, capability: str, *, only_read: bool) -> list[tuple[str, Step]]:
        """`earlier_calls`, with each one's task id."""
        if not self.state.caller:
            return []
        return self.ledger.tasks.note_once_call(self.id, step_id, capability, only_read=only_read)

    def forget(self, name: str) -> None:
        self.known.pop(name, None)
        self._parsed.pop(name, None)

    def forget_everything(self) -> None:
        vars(self).pop("plan", None)
        self.known, self._parsed = {}, {}

    def text(self, name: str) -> str | None:
        text = self._stored(name)
        return self.payloads.unpack(text) if text and is_packed(name) else text

    def params(self, step_id: str) -> Object:
        name = f"params:{step_id}"
        if self._stored(name) == _NOT_KEPT and name not in self._parsed:
            self._parsed[name] = own_params(self, step_id, self.plan.node(step_id))
        own: Object | None = self._value(name)
        return self.params(scope_of(step_id)) if own is None and step_id else own or {}

    def shown(self, step: Step) -> Object:
        shown: Object | None = self._value(f"shown:{step.id}")
        return self.params(step.id) if shown is None else shown

    def item(self, step_id: str) -> Any:
        return self._value(f"item:{step_id}")

    def items(self, step_id: str) -> list[Any]:
        return self._value(f"items:{step_id}") or []

    def result(self, step_id: str) -> Any:
        return self._value(f"result:{step_id}")

    def signal_data(self, step_id: str) -> str:
        return self._read([f"woken:{step_id}"])[0] or "null"

    def meta(self, step_id: str) -> Any:
        return self._value(f"meta:{step_id}")

    def results(self, step_ids: list[str]) -> list[str]:
        packed, size = [], 0
        for text in self.stored_fields([f"result:{each}" for each in step_ids]):
            packed.append(text or "null")
            size += unpacked_size(text or "")
            settings().check("max_gather_bytes", size, "the results gathered for one join")
        return self.payloads.unpack_all(packed)

    def steps(self, step_ids: list[str]) -> list[Step]:
        texts = self.stored_fields([f"step:{each}" for each in step_ids])
        return [Step.model_validate_json(text) for text in texts if text]

    def stored_fields(self, names: list[str]) -> Iterator[str | None]:
        """Still packed. They are read in pages, which grow once the fields have proved to be small."""
        first, page = 0, _PAGE_OF_LARGE
        while first < len(names):
            texts = self._read(names[first : first + page])
            yield from texts
            first += page
            page = _PAGE if sum(len(text or "") for text in texts) < page * 4000 else _PAGE_OF_LARGE

    def preload(self, names: list[str]) -> None:
        if missing := [name for name in names if name not in self.known]:
            self.known |= zip(missing, self._read(missing), strict=True)
            self.payloads.load([self.known[name] or "" for name in missing if is_packed(name)])

    def _stored(self, name: str) -> str | None:
        if name not in self.known:
            [self.known[name]] = self._read([name])
        return self.known[name]

    def _value(self, name: str) -> Any:
        if name not in self._parsed:
            text = self.text(name)
            self._parsed[name] = text and json.loads(text)
        return self._parsed[name]

    def _read(self, names: list[str]) -> list[str | None]:
        if not (self.copy or self.state.is_final):
            return self.ledger.tasks.fields(self.id, names)
        if not self.copy:
            *texts, is_in_redis = self.ledger.tasks.fields(self.id, [*names, "outline"])
            if is_in_redis:
                return texts
            self.read_from_archive()
        return [self.copy.fields.get(name) if self.copy else None for name in names]


@dataclass(slots=True)
class Progress:
    """Where a script left a task. Whoever holds this must launch what is `ready`, or the sweeper will, later."""

    task: TaskView
    ready: list[Step] = field(default_factory=list)
    #: The fleet's revision, and Redis's time.
    revision: int = 0
    now: int = 0
    #: The script did what it was asked; false for a stale attempt or a second decision.
    recorded: bool = False
    #: An order was refused because its agent is down, or because the fleet has changed.
    agent_was_down: bool = False
    outdated: bool = False
    #: Steps of other tasks that it has made ready, by passing a session's turn on.
    woken: Sequence[str] = ()
    #: Tasks that it has left with unfinished jobs, for `lifecycle/catching_up.py`.
    behind: Sequence[str] = ()

    @classmethod
    def of(cls, task: TaskView, reply: Object) -> "Progress":
        if "gone" in reply:
            raise not_found(task.id)
        state = State.model_validate(reply["state"])
        if state.plan != task.state.plan:
            task.forget_everything()
        task.state, task.fanned_out = state, state.fanned_out
        ready = [Step.model_validate(step) for step in reply.get("ready", ())]
        marks = ("recorded" in reply, "agent_was_down" in reply, "outdated" in reply)
        return cls(
            task, ready, reply["revision"], reply["now"], *marks, reply.get("woken", ()), reply.get("behind", ())
        )

    @classmethod
    def opened(cls, ledger: "Ledger", task_id: str, reply: Object) -> "Progress":
        """From a reply that includes the task's head."""
        if "gone" in reply:
            raise not_found(task_id)
        task = TaskView(ledger, task_id, Head.model_validate_json(reply["head"]), State.model_validate(reply["state"]))
        ready = [Step.model_validate(step) for step in reply.get("ready", ())]
        return cls(task, ready, reply["revision"], reply["now"], behind=reply.get("behind", ()))
