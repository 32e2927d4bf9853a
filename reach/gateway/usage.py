"""Routes for usage: an attempt's reports, and the totals."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from reach.gateway.agents import ANY_JSON, json_body
from reach.gateway.answering import answer
from reach.gateway.blocking import blocking, blocking_anonymous, blocking_slow
from reach.gateway.guard import Anyone
from reach.gateway.shapes import Done, UsageTotal
from reach_tasks.lifecycle import replies
from reach_tasks.reports import usage

router = APIRouter(prefix="/v1", tags=["usage"])


class UsageRow(UsageTotal):
    """It has one of these four keys: the one that `by` names."""

    tenant: str | None = None
    agent: str | None = None
    capability: str | None = None
    model: str | None = None


class Admission(BaseModel):
    wait_ms: int


@router.get("/usage", response_model=list[UsageRow])
async def get_usage(
    caller: Anyone, by: usage.By = "tenant", since_ms: Annotated[int, Query(ge=0)] = usage.DEFAULT_SPAN_MS
) -> Response:
    """Tokens and cost in the last `since_ms`, highest cost first. A producer sees only its own tenants'."""
    return answer(await blocking_slow(usage.usage, by, since_ms, caller))


@router.post("/replies/{ticket}/usage", response_model=Done, openapi_extra=ANY_JSON)
async def report_usage(ticket: str, request: Request) -> Response:
    """Add to the usage of an attempt, even one that has timed out or been cancelled. The body is a reply's `usage`."""
    attempt = await blocking_anonymous(replies.reporter_of, ticket)
    written = await json_body(request)
    await blocking(lambda ledger: ledger.usage.add(attempt, written))
    return answer({"ok": True})


@router.post("/replies/{ticket}/requests", response_model=Admission)
async def admit_request(ticket: str) -> Response:
    """Ask before each call to a model. It counts against the quota after `wait_ms`; a spent budget gives 402."""
    attempt = await blocking_anonymous(replies.attempt_of, ticket)
    return answer({"wait_ms": await blocking(lambda _: attempt.admit_request())})
