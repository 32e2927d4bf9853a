"""Reading tasks, in Redis or the archive: their documents, the wait for their end, and their events."""

import json
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.fleet.access import DIRECT, Caller
from reach_routing.model.plans import Plan, sibling
from reach_routing.model.steps import FINAL
from reach_tasks import event_loop
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.notices import LOOK_AGAIN_S, OUTAGE_PAUSE_S
from reach_tasks.ledger.records import TaskView, not_found
from reach_tasks.outages import through_outage

_PAGE_TASKS = 100


class EventPage(NamedTuple):
    events: list[Object]
    #: The next page can be read at once.
    more: bool
    #: The task has ended, and these are its last events.
    ended: bool


def open_task(ledger: Ledger, task_id: str, caller: Caller = DIRECT) -> TaskView:
    """Someone else's task looks like one that does not exist. A fallback agent shares the calls that it rejoined."""
    task = ledger.history.open(checked_id(task_id))
    if caller.sees(task.head.owner):
        return task
    if caller.role == "agent" and ledger.dedup.memo("joined", caller.name, task_id).read():
        return task
    raise not_found(task_id)


def get_task(ledger: Ledger, task_id: str) -> Object:
    """The task's document as it stands."""
    return ledger.reads.document(checked_id(task_id))


def with_input(ledger: Ledger, task_id: str) -> Object:
    """The task's document, with its params and metadata."""
    task = open_task(ledger, task_id)
    return ledger.reads.document_of(task) | {"params": task.params(""), "metadata": task.metadata}


def checked_id(task_id: object) -> str:
    if not isinstance(task_id, str) or not task_id.isprintable():
        raise not_found(repr(task_id))
    return task_id


def countdown(timeout: float | None) -> Callable[[], float]:
    """Gives a function that tells how many of these seconds are left."""
    ends = time.monotonic() + (float("inf") if timeout is None else timeout)
    return lambda: ends - time.monotonic()


def wait_for(ledger: Ledger, task_id: str, timeout: float | None = None) -> Object | None:
    """The final document, or None after `timeout` seconds. It waits through a restart of Redis."""
    left_s = countdown(timeout)
    while True:
        document = through_outage(lambda: ledger.reads.final_document(task_id, left_s()), lambda: left_s() <= 0)
        if document or left_s() <= 0:
            return document


def stored_but_unread(task_id: str) -> StoreUnavailable:
    cause = f"task {task_id} is stored, but cannot be read just now: Redis or the archive is not answering"
    return StoreUnavailable(message=cause)


def documents(ledger: Ledger, task_ids: list[str]) -> Iterator[Object | ReachError | None]:
    """Each task's current document, or its `task_not_found` error."""
    first = 0
    while page := task_ids[first : first + _PAGE_TASKS]:
        found = ledger.reads.documents(page)
        yield from found
        first += len(found)


def wait_for_all(
    ledger: Ledger, task_ids: Iterable[str], timeout: float | None, *, may_come: Container[str] = ()
) -> dict[str, Object]:
    """The documents of the tasks that end within `timeout` seconds. A missing task raises, unless in `may_come`."""
    left_s = countdown(timeout)

    def read(page: list[str]) -> list[Object | ReachError | None]:
        return through_outage(
            lambda: ledger.reads.documents(page, only_final=True, seconds=left_s()), lambda: left_s() <= 0
        )

    final: dict[str, Object] = {}
    left = [checked_id(each) for each in dict.fromkeys(task_ids)]
    while left:
        is_last_look, first = left_s() <= 0, 0
        while page := left[first : first + _PAGE_TASKS]:
            found = read(page)
            for task_id, each in zip(page, found, strict=False):
                if isinstance(each, dict):
                    final[task_id] = each
                elif each and task_id not in may_come:
                    raise each
            first += len(found)
        left = [] if is_last_look else [each for each in left if each not in final]
    return final


async def wait_for_async(ledger: Ledger, task_id: str, timeout: float | None) -> Object | None:
    """Like `wait_for`. All waiters on one event loop share one subscription, and their reads are batched."""
    began, left_s = time.monotonic(), countdown(timeout)
    async with ledger.notices.watching(checked_id(task_id), FINAL) as watch:
        while True:
            try:
                if document := await event_loop.run(ledger.reads.document_if_final, task_id):
                    return document
                pause = min(1 + (time.monotonic() - began) / 2, LOOK_AGAIN_S)
            except StoreUnavailable:
                if left_s() <= 0:
                    raise
                pause = OUTAGE_PAUSE_S
            if (left := left_s()) <= 0:
                return None
            await watch.next_change(min(pause, left))


def raise_if_failed(document: Object) -> Object:
    if error := document["error"]:
        raise ReachError(error["code"], error["message"], document)
    return document


def events(ledger: Ledger, task_id: str) -> list[Object]:
    return events_of(open_task(ledger, task_id))


def events_of(task: TaskView) -> list[Object]:
    found: list[Object] = []
    more = True
    while more:
        page, more, _ = _page(task, len(found))
        found += page
    return found


def event_page(ledger: Ledger, task_id: str, after: int) -> EventPage:
    """Events are numbered from 1, with no gaps."""
    return _page(open_task(ledger, task_id), after)


def _page(task: TaskView, after: int) -> EventPage:
    stored, more = task.ledger.reads.events(task, after)
    common = {"task_id": task.id, "trace_id": task.head.trace_id}
    found = [common | _event(number, each, task.plan) for number, each in enumerate(stored, after + 1)]
    return EventPage(found, more, task.state.is_final and not more)


def _event(number: int, stored: Object, plan: Plan) -> Object:
    step_id, previous = stored.pop("step", None), []
    if step_id:
        with suppress(KeyError):  # the step that planned a request is not in the plan that it made
            previous = [sibling(step_id, name) for name in plan.node(step_id).spec.depends_on]
    event = {"id": number, "at": stored.pop("at"), "type": stored.pop("type"), "step_id": step_id}
    event |= {"previous_step_ids": previous, "agent_id": stored.pop("agent", None), "attempt": None} | stored
    if event["type"] == "routed":
        why = json.loads(event.pop("why", "{}"))
        event |= why | {"lost": why.get("lost", {}), "candidates": [event["agent_id"], *why.get("lost", ())]}
    elif "why" in event:
        event |= json.loads(event.pop("why"))
    if "data" in event:
        event["data"] = json.loads(event["data"])
    return event
