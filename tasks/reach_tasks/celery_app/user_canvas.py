"""`submit_task` inside a producer's own canvas. The rest of that canvas waits in the ledger until the task ends."""

import json
from typing import Any

from celery import current_app
from celery.app.task import Context
from celery.utils.functional import maybe_list
from kombu.utils.json import dumps, loads

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_tasks.celery_app.app import app

HOME_QUEUE = "reach_home_queue"


def from_options(options: Object) -> str | None:
    """What follows a task that the producer submits itself. Its own app still knows where each link goes."""
    canvas = {
        "chain": options.get("chain"),
        "callbacks": maybe_list(options.get("link")),
        "errbacks": maybe_list(options.get("link_error")),
        "chord": options.get("chord"),
    }
    if not any(canvas.values()) and not options.get("group_id"):
        return None
    for link in _all_links(canvas):
        router = (getattr(link, "_app", None) or current_app).amqp.router
        link["options"].setdefault("queue", router.route(dict(link["options"]), link["task"])["queue"].name)
    ids = {"id": options.get("task_id"), "group": options.get("group_id"), "group_index": options.get("group_index")}
    return _listener(canvas | ids)


def _listener(canvas: Object) -> str:
    return json.dumps([{"celery": dumps(canvas)}])


def take_over(request: Any) -> str:
    """What follows a task that came by name. Celery must not carry it on when the message is merely stored."""
    canvas = {
        name: getattr(request, name)
        for name in ("id", "chain", "callbacks", "errbacks", "chord", "group", "group_index")
    }
    request.chain = request.callbacks = request.errbacks = request.chord = None
    for link in _all_links(canvas):
        link["options"].setdefault("queue", request.get(HOME_QUEUE) or "celery")
    return _listener(canvas)


def _all_links(canvas: Object) -> list[Any]:
    return _links(
        [*(link for name in ("chain", "callbacks", "errbacks") for link in canvas[name] or ()), canvas["chord"]]
    )


def _links(signatures: list[Any]) -> list[Any]:
    """The plain tasks within chains, groups and chords."""
    found = []
    for each in filter(None, signatures):
        if each.get("subtask_type"):
            inner = each["kwargs"]
            header = inner.get("header") or []
            found += _links(
                [*inner.get("tasks", ()), *([header] if isinstance(header, dict) else header), inner.get("body")]
            )
        else:
            found.append(each)
    return found


def carry_on(stored: str, document: Object) -> None:
    """Do what a Celery worker does when a task returns or raises."""
    canvas = loads(stored)
    request = Context(canvas, id=canvas["id"] or document["task_id"], delivery_info={})
    if error := document["error"]:
        app.backend.mark_as_failure(request.id, ReachError(**error), request=request)
        return
    for callback in request.callbacks or ():
        app.signature(callback).apply_async((document,), parent_id=request.id)
    if request.chain:
        app.signature(request.chain[-1]).apply_async((document,), chain=request.chain[:-1], parent_id=request.id)
    app.backend.mark_as_done(request.id, document, request)
