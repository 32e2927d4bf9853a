"""Accepting a task: check it, route its first steps here in the producer, and store it all in one script."""

import re
import time
import uuid
from contextlib import suppress

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object, encode
from reach_routing.model.catalog import Catalog
from reach_routing.model.orders import Order
from reach_routing.model.plans import Plan
from reach_routing.model.steps import Failure
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import registry, store
from reach_tasks.ledger.records import Progress, TaskView
from reach_tasks.ledger.scripts import Script
from reach_tasks.lifecycle import task_record
from reach_tasks.lifecycle.launch import forget_changes, launch
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing

_submit, _attach = Script("submit"), Script("attach")
_REFUSALS = {
    "conflict": ("idempotency_conflict", "this idempotency_key or task id was used before, with other input"),
    "deleted": ("idempotency_conflict", "the task of this idempotency_key has been deleted"),
    "overloaded": (
        "overloaded",
        "Redis is near its maxmemory (REACH_MEMORY_SHARE); try again when tasks have finished",
    ),
    "session_busy": ("session_busy", "its session has a task under way, and session_mode is reject"),
    "caller": ("cancelled", "the attempt that makes this call has ended"),
    "late": ("store_unavailable", "Redis is answering too slowly; the task was not stored"),
}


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
        from reach_tasks.lifecycle.callbacks import check  # only the gateway shares its settings with the control pool

        check(submission.callback_url)
    catalog, was_late = registry.catalog(), False
    while True:
        try:
            task, args = task_record.routed(task_id, submission, params, origin, catalog)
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
    _, args = task_record.unrouted(origin.task_id or "", Submission(), "{}", origin, Plan(steps={}), registry.fresh())
    args |= {"refusal": Failure(code=error.code, message=error.message), "fingerprint": "refused"}
    while _send(args).get("refused") in ("revision", "late"):
        args["revision"] = registry.fresh().revision


def _recall(task_id: str, submission: Submission, origin: Origin, catalog: Catalog) -> str | None:
    """A repeat gives the first task, even if the fleet would now refuse it."""
    if not submission.idempotency_key:
        return None
    with suppress(ValueError, TypeError):  # steps that JSON cannot hold have no fingerprint
        _, args = task_record.unrouted(
            task_id, submission.model_copy(update={"capability": None}), "{}", origin, Plan(steps={}), catalog
        )
        existing: str | None = _send(args | {"only_recall": True, "fingerprint": submission.fingerprint()}).get(
            "existing"
        )
        return existing
    return None


def _send(args: Object) -> Object:
    reply = _store(args)
    return _store(args | {"free_bytes": _free_bytes()}) if reply.get("refused") == "unmeasured" else reply


def _free_bytes() -> int:
    """Hosted Redis allows no INFO inside a script."""
    [info] = store.exchange(("INFO", "memory"))
    sizes = {name: int(size) for name, size in re.findall(rb"^(maxmemory|used_memory):(\d+)", info, re.M)}
    most = sizes.get(b"maxmemory")
    return int(most * settings().memory_share - sizes[b"used_memory"]) if most else 2**40


def _store(args: Object) -> Object:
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
    if "ready" in reply or "woken" in reply:
        forget_changes(task, orders)
        with suppress(ReachError):  # the task is stored, and the sweeper will launch the rest
            launch(Progress.of(task, reply))
    return task.id
