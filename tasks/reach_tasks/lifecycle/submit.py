"""Accepting a task: check it, route its first steps here in the producer, and store it all in one script."""

import re
import time
import uuid
from contextlib import suppress

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import encode
from reach_routing.model.catalog import Catalog
from reach_routing.model.orders import Order
from reach_routing.model.plans import Plan
from reach_routing.model.steps import Failure
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import Progress
from reach_tasks.ledger.tasks import Stored
from reach_tasks.lifecycle import task_record
from reach_tasks.lifecycle.launch import forget_changes, launch
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing

#: A busy process can be slow to send what it has prepared. Redis has answered, so it is sent again.
_MOST_TIMES_LATE = 10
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


def submit(ledger: Ledger, submission: Submission, origin: Origin | None = None) -> str:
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
    catalog, times_late = ledger.fleet.catalog(), 0
    while True:
        try:
            task, new = task_record.routed(ledger, task_id, submission, params, origin, catalog)
        except StoreUnavailable:
            raise
        except ReachError:
            if (fresh := ledger.fleet.fresh()) is not catalog:
                catalog = fresh
                continue
            if existing := _recall(ledger, task_id, submission, origin, catalog):
                return _rejoin(ledger, existing, origin)
            raise
        match ledger.tasks.submit(new, task):
            case Stored(existing=str(existing)):
                return _rejoin(ledger, existing, origin)
            case Stored(refused=None, progress=progress):
                if "trace_id" not in origin.head:
                    tracing.submitted(task, began_ns)
                if progress:
                    _launch_rest(progress, new.orders)
                return task_id
            case Stored(refused="revision"):
                catalog = ledger.fleet.fresh()
            case Stored(refused="late") if (times_late := times_late + 1) < _MOST_TIMES_LATE:
                pass
            case Stored(refused=reason):
                raise ReachError(*_REFUSALS[str(reason)])


def store_refusal(ledger: Ledger, error: ReachError, origin: Origin) -> None:
    """For a producer that is no longer there to be told: a task that has already failed."""
    task, new = task_record.unrouted(
        ledger, origin.task_id or "", Submission(), "{}", origin, Plan(steps={}), ledger.fleet.fresh()
    )
    new.refusal, new.fingerprint = Failure(code=error.code, message=error.message), "refused"
    while ledger.tasks.submit(new, task).refused in ("revision", "late"):
        new.revision = ledger.fleet.fresh().revision


def _recall(ledger: Ledger, task_id: str, submission: Submission, origin: Origin, catalog: Catalog) -> str | None:
    """A repeat gives the first task, even if the fleet would now refuse it."""
    if not submission.idempotency_key:
        return None
    with suppress(ValueError, TypeError):  # steps that JSON cannot hold have no fingerprint
        nameless = submission.model_copy(update={"capability": None})
        task, new = task_record.unrouted(ledger, task_id, nameless, "{}", origin, Plan(steps={}), catalog)
        new.only_recall, new.fingerprint = True, submission.fingerprint()
        return ledger.tasks.submit(new, task).existing
    return None


def _rejoin(ledger: Ledger, task_id: str, origin: Origin) -> str:
    if origin.listener and task_id != origin.task_id:
        ledger.tasks.add_listener(task_id, origin.listener)
    return task_id


def _launch_rest(progress: Progress, orders: list[Order]) -> None:
    forget_changes(progress.task, orders)
    with suppress(ReachError):  # the task is stored, and the sweeper will launch the rest
        launch(progress)
