"""Routes for tasks. Another caller's task looks like one that does not exist."""

import json
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Body, Header, Query, Request, Response
from pydantic import Field
from sse_starlette import EventSourceResponse

from reach.gateway import answering, batches
from reach.gateway.answering import Cursor, Limit, answer
from reach.gateway.blocking import blocking
from reach.gateway.filters import Wanted
from reach.gateway.guard import Anyone, authenticate
from reach.gateway.shapes import RefusedTask, Rerun, StepDetail, TaskDocument, TaskRow
from reach.gateway.waiting import SETTLED, event_batches, settled_document
from reach_routing.common.errors import ReachError
from reach_routing.common.fields import Count, Model
from reach_routing.fleet.access import Caller
from reach_routing.model.usage import Dollars
from reach_routing.workflows.submissions import MOST_IN_A_BATCH, Submission
from reach_tasks.lifecycle import bulk, gateway_submit, managing, reading, reruns, step_details
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.telemetry import tracing

router = APIRouter(prefix="/v1/tasks", tags=["tasks"])
Options = TypeVar("Options", bound=Model)
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the task to end or need a person.")]


class CancelOptions(Model):
    retries: Count | None = Field(None, description="Refuse unless it has been retried exactly this often.")


class RetryOptions(CancelOptions):
    budget_usd: Dollars | None = Field(None, description="The task's new budget, which includes what it has spent.")


class RerunOptions(Model):
    repeat: bool = Field(False, description="Even if it reached an at-most-once capability.")


@router.post("", status_code=202, response_model=TaskDocument, responses={200: {"model": TaskDocument}})
async def submit(submission: Submission, caller: Anyone, request: Request, wait: Wait = 0) -> Response:
    """Submit a task."""
    traceparent, message_id = tracing.caller_in(request.headers), request.headers.get("reach-message-id")
    task_id = str(uuid.uuid4())
    origin = Origin(caller, task_id, head=tracing.under(request.headers.get("reach-parent-span")))
    store = partial(blocking, gateway_submit.submit_as, submission, origin, traceparent, message_id)
    document = await settled_document(task_id, wait, request, submit=store)
    status = 200 if wait and (document["status"] in SETTLED or "nested_handovers" in document) else 202
    return answer(document, status, {"Location": f"/v1/tasks/{quote(document['task_id'])}"})


@router.post("/batch", status_code=202, response_model=list[TaskDocument | RefusedTask])
async def submit_batch(
    batch: Annotated[list[Any], Body(description="Up to 1,000 tasks, each as for `POST /v1/tasks`.")],
    caller: Anyone,
    request: Request,
) -> Response:
    """Submit many tasks. Gives, in their order, each one's document or the error that refused it."""
    if len(batch) > MOST_IN_A_BATCH:
        raise ReachError("too_large", f"a batch holds at most {MOST_IN_A_BATCH:,} tasks, so none was stored")
    traceparent, message_id = tracing.caller_in(request.headers), request.headers.get("reach-message-id")
    origin = Origin(caller, head=tracing.under(request.headers.get("reach-parent-span")))
    return answer(await blocking(batches.submit, batch, origin, traceparent, message_id), 202)


@router.get("", response_model=list[TaskRow])
async def list_tasks(
    wanted: Wanted,
    request: Request,
    applies: Annotated[bulk.Action | None, Query(description="Only those that this action could be given.")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Response:
    """Tasks, newest first. Also takes `metadata.KEY=VALUE`. A filtered page may be short and still have a next one."""
    after = answering.position(cursor)
    if applies:
        return answering.page(*await blocking(bulk.page, applies, wanted, limit, after), request)
    return answering.page(*await blocking(lambda ledger: ledger.search.page(wanted, limit, after)), request)


@router.get("/{task_id}", response_model=TaskDocument)
async def get_task(task_id: str, caller: Anyone, request: Request, wait: Wait = 0) -> Response:
    """The task's document."""
    await _check_owner(task_id, caller)
    return answer(await settled_document(task_id, wait, request))


@router.get("/{task_id}/steps/{step_id:path}", response_model=StepDetail)
async def get_step(task_id: str, step_id: str, caller: Anyone) -> Response:
    """One step, with its params and result. An item is `each[3]`, and a step of its workflow `each[3]/inner`."""
    return answer(await blocking(step_details.get_step, task_id, step_id, caller))


@router.get("/{task_id}/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
async def events(
    task_id: str, caller: Anyone, request: Request, last_event_id: Annotated[int, Header(ge=0, le=10**9)] = 0
) -> Response:
    """Every event after `Last-Event-ID`, as server-sent events, until the task ends."""
    await blocking(reading.open_task, task_id, caller)

    async def stream() -> AsyncIterator[dict[str, Any]]:
        with suppress(ReachError):  # the task was deleted, or the token revoked
            async for batch in event_batches(task_id, last_event_id):
                await authenticate(request.headers)
                while batch:  # parsed JSON can be many times its text, and a slow reader would keep it alive
                    yield {"id": str(batch[0]["id"]), "data": json.dumps(batch.pop(0))}

    return EventSourceResponse(stream())


@router.post("/{task_id}/cancel", response_model=TaskDocument)
async def cancel(
    task_id: str, caller: Anyone, body: CancelOptions | None = None, retries: int | None = None
) -> Response:
    """Its options go in the body or in the query."""
    options = _merged(body or CancelOptions(), retries=retries)
    await _check_owner(task_id, caller)
    await blocking(managing.cancel, task_id, caller.name, retries=options.retries)
    return answer(await blocking(reading.get_task, task_id))


@router.post("/{task_id}/retry", response_model=TaskDocument)
async def retry(
    task_id: str,
    caller: Anyone,
    body: RetryOptions | None = None,
    budget_usd: float | None = None,
    retries: int | None = None,
) -> Response:
    """Run again only what failed. Its options go in the body or in the query."""
    options = _merged(body or RetryOptions(), budget_usd=budget_usd, retries=retries)
    await _check_owner(task_id, caller)
    await blocking(managing.retry_as, task_id, caller, options.budget_usd, options.retries)
    return answer(await blocking(reading.get_task, task_id))


@router.post("/{task_id}/rerun", status_code=202, response_model=Rerun)
async def rerun(task_id: str, caller: Anyone, body: RerunOptions | None = None, repeat: bool | None = None) -> Response:
    """Submit a finished task's input again, for its owner and tenant. Its options go in the body or in the query."""
    options = _merged(body or RerunOptions(), repeat=repeat)
    return answer(await blocking(partial(reruns.rerun, repeat=options.repeat, by=caller), task_id), 202)


def _merged(body: Options, **query: object) -> Options:
    given = body.model_dump(exclude_unset=True, exclude_none=True)
    for name, value in query.items():
        if value is not None and given.setdefault(name, value) != value:
            raise ReachError("invalid_params", f"{name}: has one value in the query and another in the body")
    return body.of(given)


async def _check_owner(task_id: str, caller: Caller) -> None:
    if not caller.sees_all:
        await blocking(reading.open_task, task_id, caller)
