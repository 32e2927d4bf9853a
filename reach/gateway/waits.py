"""Routes for durable agents: a task's signals and answers, and an attempt's checkpoints."""

from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from reach.gateway.agents import body_of, json_body
from reach.gateway.answering import answer
from reach.gateway.blocking import blocking, blocking_anonymous
from reach.gateway.guard import Anyone
from reach.gateway.shapes import Done, TaskDocument
from reach_routing.common.fields import Model
from reach_routing.model.checkpoints import Checkpoint, Rejoined
from reach_tasks.lifecycle import reading, replies, waking
from reach_tasks.settings import settings

router = APIRouter()
Id = Annotated[str, Field(min_length=1, max_length=512)]


class Signal(Model):
    data: Any = None
    idempotency_key: Id | None = None


class Answer(Model):
    answer: Any
    question_id: Id | None = None


@router.post("/v1/tasks/{task_id}/signals/{name:path}", response_model=TaskDocument, tags=["tasks"])
async def send_signal(task_id: str, name: str, caller: Anyone, body: Signal | None = None) -> Response:
    """Wake a step that waits for this signal. If none does yet, the signal is kept."""
    body = body or Signal()
    await blocking(reading.open_task, task_id, caller)
    await blocking(waking.signal, task_id, name, body.data, caller.name, body.idempotency_key, caller)
    return answer(await blocking(reading.get_task, task_id))


@router.post("/v1/tasks/{task_id}/answer", response_model=TaskDocument, tags=["tasks"])
async def answer_question(task_id: str, body: Answer, caller: Anyone) -> Response:
    """Answer one of the task's `questions`. The id is needed only among several."""
    await blocking(reading.open_task, task_id, caller)
    await blocking(waking.answer, task_id, body.answer, caller.name, body.question_id, caller)
    return answer(await blocking(reading.get_task, task_id))


@router.post(
    "/v1/replies/{ticket}/checkpoints", response_model=Done, openapi_extra=body_of(Checkpoint), tags=["agents"]
)
async def store_checkpoint(ticket: str, request: Request) -> Response:
    """Keep a value for the step's later attempts, which are sent it in `checkpoints`."""
    attempt = await blocking_anonymous(replies.attempt_of, ticket)  # before a stranger's body is read
    checkpoint = Checkpoint.of(await json_body(request))
    entry = checkpoint.entry(settings())
    await blocking(lambda _: attempt.store_checkpoint(checkpoint.name, entry, checkpoint.replayed))
    return answer({"ok": True})


@router.post("/v1/replies/{ticket}/rejoined", response_model=Done, openapi_extra=body_of(Rejoined), tags=["agents"])
async def rejoin_calls(ticket: str, request: Request) -> Response:
    """Name the nested calls inside a replayed checkpoint, so that a later payment is not held as a repeat of them."""
    attempt = await blocking_anonymous(replies.attempt_of, ticket)
    rejoined = Rejoined.of(await json_body(request))
    await blocking(lambda _: attempt.rejoin(rejoined.idempotency_keys))
    return answer({"ok": True})
