"""Accepting a task: check it, route its first steps here in the producer, and store it all in one script."""

import re
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from reach_routing.access import DIRECT, Caller
from reach_routing.errors import ReachError
from reach_routing.fleets.catalog import Catalog
from reach_routing.graphs.plans import Plan
from reach_routing.orders import End, Order, seeds
from reach_routing.payload import Object, encode
from reach_routing.steps import Failure, Step
from reach_routing.submissions import Submission
from reach_tasks.launch import BATCH, forget_changes, launch, orders_for, vitals
from reach_tasks.settings import settings
from reach_tasks.storage import keys, registry, store
from reach_tasks.storage.records import Head, Progress, State, TaskView
from reach_tasks.storage.scripts import Script
from reach_tasks.storage.store import StoreUnavailable
from reach_tasks.telemetry import tracing

_submit, _attach = Script("submit"), Script("attach")
_BANDS = {"high": 1, "normal": 2, "low": 3}
_REFUSED_AT_ONCE = ("invalid_params", "too_large", "call_cycle", "capability_not_found")
_REFUSALS = {
    "conflict": ("idempotency_conflict", "this idempotency_key or task id was used before, with other input"),
    "deleted": ("idempotency_conflict", "the task of this idempotency_key has been deleted"),
    "overloaded": (
        "overloaded",
        "Redis is near its maxmemory (REACH_MEMORY_SHARE); try again when tasks have finished",
    ),
    "caller": ("cancelled", "the attempt that makes this call has ended"),
    "late": ("store_unavailable", "Redis is answering too slowly; the task was not stored"),
}


@dataclass(slots=True)
class Origin:
    """Everything about a submission that its producer does not choose freely."""

    caller: Caller = DIRECT
    task_id: str | None = None
    delay_ms: int | None = None
    start_at: int | None = None
    #: The running attempt that makes this call: task, step and lease.
    parent: Object | None = None
    #: More of the task's `Head`.
    head: Object = field(default_factory=dict)
    #: Who waits for its end, as a JSON list of one: a producer's own Celery canvas, or an envelope agent.
    listener: str | None = None
    #: For a task of Reach's own making: the plan to run, and whether it is hidden from listings.
    plan: Plan | None = None
    chore: bool = False


class _RedisClock:
    """Redis's time as last seen, moved on by our own clock. It can only lag, which is the safe side."""

    offset_ms: float | None = None

    def set(self, now: int) -> None:
        self.offset_ms = now - time.monotonic() * 1000

    def now(self) -> int:
        if self.offset_ms is None:
            self.set(store.now_ms())
        return int(time.monotonic() * 1000 + (self.offset_ms or 0))


_clock = _RedisClock()


def submit(submission: Submission, origin: Origin | None = None) -> str:
    """Gives the id of the stored task, or raises `ReachError` and nothing runs."""
    origin, began_ns = origin or Origin(), time.time_ns()
    task_id = origin.task_id or str(uuid.uuid4())
    if origin.task_id and not re.fullmatch(r"[\w.:@=+-]{1,200}", task_id):
        raise ReachError("invalid_params", "a task_id should be up to 200 letters, digits and _ . : @ = + -")
    params = encode(submission.params, "params", settings())
    if submission.metadata:
        encode(submission.metadata, "metadata", settings())
    if submission.callback_url and origin.caller.name:
        from reach_tasks.callers.callbacks import check  # only the gateway shares its settings with the control pool

        check(submission.callback_url)
    catalog, was_late = registry.catalog(), False
    while True:
        try:
            task, args = _draft(task_id, submission, params, origin, catalog)
        except StoreUnavailable:
            raise
        except ReachError:
            if (fresh := registry.fresh()) is not catalog:
                catalog = fresh
                continue
            if existing := _recall(task_id, submission, origin, catalog):
                return _rejoin(existing, origin)
            raise
        reply = _send(args)
        match reply.get("refused"):
            case None if "existing" in reply:
                return _rejoin(reply["existing"], origin)
            case None:
                if "trace_id" not in origin.head:
                    tracing.submitted(task, began_ns)
                return _see_off(task, args["orders"], reply)
            case "revision":
                catalog = registry.fresh()
            case "late" if not was_late:
                was_late = True
            case reason:
                raise ReachError(*_REFUSALS[reason])


def store_refusal(error: ReachError, origin: Origin) -> None:
    """For a producer that is no longer there to be told: a task that has already failed."""
    _, args = _arguments(origin.task_id or "", Submission(), "{}", origin, Plan(steps={}), registry.fresh())
    args |= {"refusal": Failure(code=error.code, message=error.message), "fingerprint": "refused"}
    while _send(args).get("refused") in ("revision", "late"):
        args["revision"] = registry.fresh().revision


def _draft(
    task_id: str, submission: Submission, params: str, origin: Origin, catalog: Catalog
) -> tuple[TaskView, Object]:
    plan = origin.plan or submission.plan(catalog, settings())
    origin.caller.check_calls(plan.capabilities)
    task, args = _arguments(task_id, submission, params, origin, plan, catalog)
    first = [Step(id=seed.id, version=1) for seed in args["seeds"] if not seed.needs][:BATCH]
    orders = orders_for(task, first, catalog, vitals(hopeful=True), 0)
    for order in orders:
        if isinstance(order, End) and order.error and order.blocks and _is_refusal(order.error, submission):
            where = "" if submission.capability else f"step {order.step}: "
            raise ReachError(order.error.code, where + order.error.message)
    if origin.delay_ms is None and origin.start_at is None:
        args["orders"] = orders
    return task, args


def _is_refusal(error: Failure, submission: Submission) -> bool:
    return error.code in _REFUSED_AT_ONCE or (bool(submission.capability) and error.code == "expression_failed")


def _arguments(
    task_id: str, submission: Submission, params: str, origin: Origin, plan: Plan, catalog: Catalog
) -> tuple[TaskView, Object]:
    options, owner = settings(), origin.head.get("owner", origin.caller.owner)
    name, planning = submission.name(plan), plan.is_planning
    head = Head(
        **{
            **tracing.of_producer(),
            "name": name,
            "asked": submission.capability if submission.capability != name else None,
            "owner": owner,
            "may_call": origin.caller.may_call if planning else ("*",),
            "session_id": submission.session_id,
            "metadata": submission.metadata,
            "callback_url": submission.callback_url,
        }
        | origin.head
    )
    # The calls of a step belong to the step, so that its fallback agent rejoins them too.
    key_owner = f"{origin.parent['task']}|{origin.parent['step']}" if origin.parent else origin.caller.owner
    follows_up = bool(submission.callback_url or origin.listener) or None
    state = {
        "plan": plan.digest,
        "band": _BANDS[submission.priority],
        "deadline_ms": submission.deadline_ms,
        "keep_succeeded_ms": int(options.keep_succeeded_s * 1000),
        "keep_finished_ms": int(options.keep_finished_s * 1000),
        "idempotency": submission.idempotency_key and keys.owned(key_owner, submission.idempotency_key),
        "follows_up": follows_up,
        "follow_up": follows_up,
        "workflow": bool(submission.workflow or submission.steps) or None,
        "planning": planning or None,
        "chore": origin.chore or None,
    }
    if submission.session_id:
        state |= {
            "session": keys.owned(owner, submission.session_id),
            "keep_session_ms": int(options.keep_session_s * 1000),
        }
    task = TaskView(task_id, head, State(plan=plan.digest), {"params:": params})
    task.plan = plan
    return task, {
        "task": task_id,
        "state": state,
        "fields": {
            "head": head.model_dump_json(exclude_defaults=True),
            "plan": plan.text,
            "outline": plan.outline,
            "request": submission.request,
            "params:": params,
            "listeners": origin.listener,
        },
        "seeds": seeds(plan.steps),
        "orders": [],
        "revision": catalog.revision,
        "memory_share": options.memory_share,
        "fingerprint": submission.fingerprint() if submission.idempotency_key or origin.task_id else None,
        "delay_ms": origin.delay_ms,
        "start_at": origin.start_at,
        "caller": origin.parent,
    }


def _recall(task_id: str, submission: Submission, origin: Origin, catalog: Catalog) -> str | None:
    """A repeat gives the first task, even if the fleet would now refuse it."""
    if not submission.idempotency_key:
        return None
    with suppress(ValueError, TypeError):  # steps that JSON cannot hold have no fingerprint
        _, args = _arguments(
            task_id, submission.model_copy(update={"capability": None}), "{}", origin, Plan(steps={}), catalog
        )
        existing: str | None = _send(args | {"only_recall": True, "fingerprint": submission.fingerprint()}).get(
            "existing"
        )
        return existing
    return None


def _send(args: Object) -> Object:
    args["not_after"] = _clock.now() + int(store.TIMEOUT_S * 1000) - 300
    try:
        reply: Object = _submit.run(args)
    except StoreUnavailable as error:
        if not error.sent:
            raise
        doubt = "If only its reply was lost, the task may exist; an idempotency_key makes sending it again safe."
        raise StoreUnavailable(message=f"{error.message}. {doubt}") from None
    _clock.set(reply["now"])
    return reply


def _rejoin(task_id: str, origin: Origin) -> str:
    if origin.listener and task_id != origin.task_id:
        _attach(task=task_id, listener=origin.listener)
    return task_id


def _see_off(task: TaskView, orders: list[Order], reply: Object) -> str:
    if "ready" in reply:
        forget_changes(task, orders)
        with suppress(ReachError):  # the task is stored, and the sweeper will launch the rest
            launch(Progress.of(task, reply))
    return task.id
