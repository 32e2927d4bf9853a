"""Accepting tasks: check each, route its first steps here in the producer, and store a page of them in one script."""

import re
import time
import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from reach_routing.common.errors import FilesUnavailable, ReachError, StoreUnavailable
from reach_routing.common.payload import encode
from reach_routing.model.catalog import Catalog
from reach_routing.model.plans import Plan
from reach_routing.model.steps import Failure
from reach_routing.selection.router import HealthReader
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView
from reach_tasks.ledger.tasks import NewTask, Stored
from reach_tasks.lifecycle import task_record
from reach_tasks.lifecycle.launch import forget_changes, health_reader, launch
from reach_tasks.lifecycle.submitted_files import SubmittedFiles, names_files
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing

#: Redis refuses a submission that arrives late, as from a busy process. It is then sent again, up to this often.
_MOST_TIMES_LATE = 10
#: In the units of `NewTask.cost`: about 100 small tasks, and 15 ms of Redis's time. A costlier task goes alone.
_PAGE_COST = 600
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

#: The id of a stored task, or why it was not stored.
Outcome = str | ReachError
#: A submission, or the error from reading one, which keeps its place in the batch.
Asked = tuple[Submission, Origin] | ReachError


def submit(ledger: Ledger, submission: Submission, origin: Origin | None = None) -> str:
    """Gives the id of the stored task, or raises `ReachError` and nothing runs."""
    [outcome] = submit_many(ledger, [(submission, origin or Origin())])
    if isinstance(outcome, ReachError):
        raise outcome
    return outcome


def submit_many(ledger: Ledger, batch: Sequence[Asked]) -> list[Outcome]:
    """Stores the tasks in order. If Redis goes down, nothing more is sent, and the unsent tasks get that error."""
    entries = [each if isinstance(each, ReachError) else _Entry(*each) for each in batch]
    left = deque(each for each in entries if isinstance(each, _Entry))
    try:
        while left:
            _store_a_page(ledger, left)
    except ReachError as outage:
        for each in entries:
            if isinstance(each, _Entry) and each.outcome is None:
                each.outcome = type(outage)(outage.code, outage.message)
    for each in entries:
        if isinstance(each, _Entry) and each.files:
            each.files.settle(each.outcome)
    return [each if isinstance(each, ReachError) else each.outcome or "" for each in entries]


def read_batch(given: Iterable[object], origin: Origin) -> list[Asked]:
    """Parses each submission, and pairs it with its own copy of `origin`."""
    batch: list[Asked] = []
    for each in given:
        try:
            batch.append((Submission.of(each), Origin(origin.caller, head=dict(origin.head))))
        except ReachError as error:
            batch.append(error)
    return batch


def store_refusal(ledger: Ledger, error: ReachError, origin: Origin) -> None:
    """Stores a refused submission as a failed task, for a producer that is not waiting to catch the error."""
    task, new = task_record.unrouted(
        ledger, origin.task_id or "", Submission(), "{}", origin, Plan(steps={}), ledger.fleet.fresh()
    )
    new.refusal, new.fingerprint = Failure(code=error.code, message=error.message), "refused"
    while (stored := ledger.tasks.submit([(task, new)])[0]).refused in ("revision", "late"):
        new.revision = ledger.fleet.fresh().revision
    if stored.error:
        raise stored.error


class _Entry:
    """One submission of a batch, and its state until it is stored or refused."""

    def __init__(self, submission: Submission, origin: Origin) -> None:
        self.submission, self.origin = submission, origin
        self.task_id = origin.task_id or str(uuid.uuid4())
        self.outcome: Outcome | None = None
        #: The record to send to Redis, and any error from routing it. Both hold only for the fleet in `_catalog`.
        self.record: tuple[TaskView, NewTask] | None = None
        self.refusal: ReachError | None = None
        self.files: SubmittedFiles | None = None
        self._catalog: Catalog | None = None
        self._began_ns, self._times_late = time.time_ns(), 0

    def route(self, ledger: Ledger, catalog: Catalog, agents: HealthReader) -> None:
        if catalog is self._catalog:
            return
        self._catalog, self.record, self.refusal = catalog, None, None
        try:
            params = self._checked_params(ledger)
        except ReachError as error:
            self.outcome = error
            return
        try:
            self.record = task_record.routed(
                ledger, self.task_id, self.submission, params, self.origin, catalog, agents
            )
            if self.files:
                self.files.hold(self.record[0])
        except FilesUnavailable as error:  # the rest of the batch may need no files
            self.record, self.outcome = None, error
        except StoreUnavailable:
            raise
        except ReachError as error:
            self.record, self.refusal = self._lookup_record(ledger, catalog), error

    def cost(self) -> float:
        return self.record[1].cost(self.record[0].head) if self.record else 1

    def _checked_params(self, ledger: Ledger) -> str:
        submission, origin = self.submission, self.origin
        if origin.task_id and not re.fullmatch(r"[\w.:@=+-]{1,200}", origin.task_id):
            raise ReachError("invalid_params", "a task_id should be up to 200 letters, digits and _ . : @ = + -")
        if submission.tenant:
            origin.caller.check_tenant(submission.tenant)
        submission, params = submission.as_json(settings())
        self.submission = submission
        if submission.callback_url and origin.caller.name:
            # Only the gateway shares its settings with the control pool.
            from reach_tasks.lifecycle.callbacks import check

            check(submission.callback_url)
        if not (self.files or origin.is_system) and names_files(submission, params):
            self.files = SubmittedFiles(ledger, submission, origin)
            self.submission = self.files.submission
            return encode(self.submission.params, "params", settings())
        return params

    def _lookup_record(self, ledger: Ledger, catalog: Catalog) -> tuple[TaskView, NewTask] | None:
        """A record that only looks up the idempotency key, so a repeat finds its task even if routing now fails."""
        if not self.submission.idempotency_key:
            return None
        with suppress(ValueError, TypeError):  # steps that JSON cannot hold have no fingerprint
            nameless = self.submission.model_copy(update={"capability": None})
            task, new = task_record.unrouted(ledger, self.task_id, nameless, "{}", self.origin, Plan(steps={}), catalog)
            new.only_recall, new.fingerprint = True, task_record.fingerprint(self.submission, self.origin)
            return task, new
        return None

    def take(self, ledger: Ledger, task: TaskView, stored: Stored) -> None:
        """Sets `outcome` from Redis's reply, or leaves it None if the submission must be sent again."""
        self._times_late += stored.refused == "late"
        if stored.error:
            self.outcome = stored.error
        elif stored.existing:
            if self.origin.listener and stored.existing != self.origin.task_id:
                ledger.tasks.add_listener(stored.existing, self.origin.listener)
            self.outcome = stored.existing
        elif stored.refused is None:
            self.outcome = self.task_id
            if "trace_id" not in self.origin.head:
                tracing.submitted(task, self._began_ns)
        elif stored.refused == "revision" or (stored.refused == "late" and self._times_late < _MOST_TIMES_LATE):
            return
        else:
            self.outcome = self.refusal or ReachError(*_REFUSALS[stored.refused])
        self.record = None


def _store_a_page(ledger: Ledger, left: deque[_Entry]) -> None:
    catalog = ledger.fleet.catalog()
    page = _next_page(ledger, left, catalog)
    if not any(each.refusal for each in page) or ledger.fleet.fresh() is catalog:
        for each in page:
            if each.refusal and not each.record:
                each.outcome = each.refusal
        _store(ledger, page)
    left.extendleft(each for each in reversed(page) if each.outcome is None)


def _next_page(ledger: Ledger, left: deque[_Entry], catalog: Catalog) -> list[_Entry]:
    # One read of the agents' health costs less than routing a whole page again.
    agents = health_reader(ledger, assume_healthy=len(left) == 1)
    page: list[_Entry] = []
    cost = 0.0
    while left:
        left[0].route(ledger, catalog, agents)
        cost += left[0].cost()
        if page and cost > _PAGE_COST:
            break
        page.append(left.popleft())
    return page


def _store(ledger: Ledger, page: list[_Entry]) -> None:
    records = {each: each.record for each in page if each.record}
    replies = ledger.tasks.submit(list(records.values())) if records else []
    for (each, (task, _)), stored in zip(records.items(), replies, strict=True):
        each.take(ledger, task, stored)
    for stored in replies:
        if isinstance(stored.error, StoreUnavailable):
            raise stored.error.__cause__ or stored.error
    for (_, new), stored in zip(records.values(), replies, strict=True):
        if stored.progress:
            forget_changes(stored.progress.task, new.orders)
            try:
                launch(stored.progress)
            except StoreUnavailable:  # the tasks are stored, and the sweeper will launch the rest
                break
            except ReachError:
                continue
    if any(stored.refused == "revision" for stored in replies):
        ledger.fleet.fresh()
