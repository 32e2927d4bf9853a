"""Reading tasks: one document, the wait for its end, its events, and lists of many."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from reach_routing.common.errors import ReachError, StoreUnavailable, suggest
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.model import documents
from reach_routing.model.plans import Plan, sibling
from reach_routing.model.steps import FINAL, STATUSES, Step
from reach_tasks.ledger import keys, ledger, store
from reach_tasks.ledger.records import Head, State, TaskView, not_found
from reach_tasks.ledger.scripts import Script

_read, _search = Script("read"), Script("search")
_BLOCK_S = 1.0


def get_task(task_id: str) -> Object:
    """The task's document as it stands."""
    return _document(task_id, _read(task=checked_id(task_id)))


def checked_id(task_id: object) -> str:
    if not isinstance(task_id, str) or not task_id.isprintable():
        raise not_found(repr(task_id))
    return task_id


def _document(task_id: str, reply: Object) -> Object:
    if "gone" in reply:
        raise not_found(task_id)
    head, state = Head.model_validate_json(reply["head"]), State.model_validate(reply["state"])
    steps = [Step.model_validate(step) for step in reply.get("steps", ())]
    stopped = state.stopped.error if state.stopped and state.is_final else None
    outcome = documents.outcome(steps, reply["results"], reply.get("last", []), stopped, state.status)
    return _summary(task_id, head, state) | outcome


def _summary(task_id: str, head: Head, state: State) -> Object:
    return {
        "task_id": task_id,
        "trace_id": head.trace_id,
        "status": state.status,
        "name": head.name,
        "agent_id": state.agent,
        "created_at": state.created_at,
        "ended_at": state.ended_at,
    }


def final_document(task_id: str, seconds: float) -> Object | None:
    """The document if the task ends within `seconds`, up to a second. One round trip, whoever else is waiting."""
    done, args = keys.DONE + task_id, {"task": task_id, "only_final": True}
    block = ("BRPOPLPUSH", done, done, min(max(seconds, 0.01), _BLOCK_S))
    try:
        reply = _read.run(args, before=block, apart=True)
    except StoreUnavailable as error:
        if error.code != "overloaded":
            raise
        time.sleep(0.05)
        reply = _read.run(args)
    return _document(task_id, reply) if "gone" in reply or "head" in reply else None


def wait_for(task_id: str, timeout: float | None = None) -> Object | None:
    """The final document, or None after `timeout` seconds. It waits through a restart of Redis."""
    ends = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        try:
            if document := final_document(task_id, ends - time.monotonic()):
                return document
        except StoreUnavailable:
            if time.monotonic() >= ends:
                raise
            time.sleep(0.2)
        if time.monotonic() >= ends:
            return None


def raise_if_failed(document: Object) -> Object:
    if error := document["error"]:
        raise ReachError(error["code"], error["message"], document)
    return document


def owned(task_id: str, caller: Caller) -> TaskView:
    """The task, unless it is someone else's, which looks the same as if there were none."""
    task = ledger.look(checked_id(task_id))[0].task
    if not caller.sees(task.head.owner):
        raise not_found(task_id)
    return task


def events(task_id: str) -> list[Object]:
    return events_so_far(task_id, 0)[0]


def events_so_far(task_id: str, after: int) -> tuple[list[Object], bool]:
    """Events are numbered from 1, with no gaps. Also gives whether the task had ended by then."""
    task = ledger.look(checked_id(task_id))[0].task
    [texts] = store.exchange(("LRANGE", keys.EVENTS + task_id, after, -1))
    common = {"task_id": task_id, "trace_id": task.head.trace_id}
    found = [common | _event(number, json.loads(text), task.plan) for number, text in enumerate(texts, after + 1)]
    return found, task.state.is_final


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


@dataclass
class Filter:
    status: str | None = None
    agent: str | None = None
    since_ms: int | None = None
    owner: str | None = None

    def __post_init__(self) -> None:
        self.status = self.status and self.status.upper()
        if self.status and self.status not in STATUSES:
            raise ReachError("invalid_params", f"unknown status {self.status}{suggest(self.status, STATUSES)}")


Position = tuple[int, str]


def page(wanted: Filter, limit: int, after: Position | None = None) -> tuple[list[Object], Position | None]:
    """Tasks by when they began or ended, newest first, and where to go on from. A page may be short, or empty."""
    indexes = ["OPEN", *FINAL] if not wanted.status else [wanted.status if wanted.status in FINAL else "OPEN"]
    before, after_id = after or (None, None)
    replies = [_search(index=index, before=before, after_id=after_id, limit=limit, **vars(wanted)) for index in indexes]
    rows = sorted(
        (((row["at"], row["id"]), row) for reply in replies for row in reply.get("rows", ())),
        key=lambda pair: pair[0],
        reverse=True,
    )
    stops = [tuple(reply["stopped_at"]) for reply in replies if "stopped_at" in reply]
    horizon: Position | None = max([*stops, *(position for position, _ in rows[limit - 1 : limit])], default=None)
    return [
        _summary(row["id"], Head.model_validate_json(row["head"]), State.model_validate(row["state"]))
        for position, row in rows
        if horizon is None or position >= horizon
    ], horizon


def search(wanted: Filter, page_size: int = 200) -> Iterator[Object]:
    rows, position = page(wanted, page_size)
    yield from rows
    while position:
        rows, position = page(wanted, page_size, position)
        yield from rows
