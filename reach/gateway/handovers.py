"""Routes for the inbox."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from reach.gateway import answering
from reach.gateway.answering import Cursor, Limit, answer
from reach.gateway.blocking import blocking
from reach.gateway.guard import Operator
from reach.gateway.shapes import HandoverDetail, HandoverRow, TaskDocument
from reach_routing.common.fields import Model
from reach_tasks.lifecycle import decisions, handovers, reading

router = APIRouter(prefix="/v1/handovers", tags=["handovers"])


class Resume(Model):
    params: dict[str, Any] = Field(default_factory=dict, description="Edits to lay over the params shown.")
    repeat: bool = Field(False, description="Make an at-most-once call again, although it has succeeded.")


class Complete(Model):
    result: Any


class Reject(Model):
    reason: str | None = None


@router.get("", response_model=list[HandoverRow])
async def list_handovers(caller: Operator, request: Request, limit: Limit = 100, cursor: Cursor = None) -> Response:
    """Open handovers, oldest first."""
    return answering.page(*await blocking(handovers.page, limit, answering.position(cursor)), request)


@router.get("/{handover_id}", response_model=HandoverDetail)
async def show(handover_id: str, caller: Operator) -> Response:
    return answer(await blocking(handovers.show, handover_id))


@router.post("/{handover_id}/resume", response_model=TaskDocument)
async def resume(handover_id: str, caller: Operator, body: Resume | None = None) -> Response:
    body = body or Resume()
    return await _document(await blocking(decisions.resume, handover_id, body.params, caller.name, repeat=body.repeat))


@router.post("/{handover_id}/complete", response_model=TaskDocument)
async def complete(handover_id: str, caller: Operator, body: Complete) -> Response:
    return await _document(await blocking(decisions.complete, handover_id, body.result, caller.name))


@router.post("/{handover_id}/reject", response_model=TaskDocument)
async def reject(handover_id: str, caller: Operator, body: Reject | None = None) -> Response:
    return await _document(await blocking(decisions.reject, handover_id, body.reason if body else None, caller.name))


async def _document(task_id: str) -> Response:
    return answer(await blocking(reading.get_task, task_id))
