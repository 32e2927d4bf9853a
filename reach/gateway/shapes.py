"""What the gateway answers, for the OpenAPI document. A test checks real replies against these."""

import base64
import json
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from reach_routing.errors import ReachError
from reach_routing.steps import Failure

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(description="From the `Link` header of the page before.")]
_position = TypeAdapter(tuple[Annotated[int, Query(ge=0, le=10**15)], str])


def answer(data: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Sent as it is: FastAPI's own encoder would walk every payload."""
    return Response(
        json.dumps(data, ensure_ascii=False).encode(errors="backslashreplace"), status, headers, "application/json"
    )


def page(rows: object, position: tuple[int, str] | None, request: Request) -> Response:
    if position is None:
        return answer(rows)
    following = request.url.include_query_params(
        cursor=base64.urlsafe_b64encode(_position.dump_json(position)).decode()
    )
    return answer(rows, headers={"Link": f'<{following.path}?{following.query}>; rel="next"'})


def page_by_name(rows: list[dict[str, Any]], key: str, limit: int, cursor: str | None, request: Request) -> Response:
    """For rows that are sorted by `key`."""
    after = position(cursor)
    rows = [row for row in rows if after is None or row[key] > after[1]]
    return page(rows[:limit], (0, rows[limit - 1][key]) if len(rows) > limit else None, request)


def position(cursor: str | None) -> tuple[int, str] | None:
    try:
        return _position.validate_json(base64.urlsafe_b64decode(cursor)) if cursor else None
    except (ValueError, ValidationError):
        raise ReachError("invalid_params", "cursor: should come from a Link header") from None


class ErrorReply(BaseModel):
    error: Failure


class Done(BaseModel):
    ok: bool


class StepDocument(BaseModel):
    status: str
    agent_id: str | None
    attempts: int
    result: Any
    error: Failure | None
    progress: dict[str, int] | None = None


class TaskSummary(BaseModel):
    task_id: str
    trace_id: str
    status: str
    name: str
    agent_id: str | None
    created_at: int
    ended_at: int | None


class TaskDocument(TaskSummary):
    result: Any
    error: Failure | None
    warnings: list[str]
    steps: dict[str, StepDocument]


class HandoverRow(BaseModel):
    handover_id: str
    task_id: str
    step_id: str
    capability: str
    agent_id: str | None
    reason: str
    note: str
    params: dict[str, Any]
    created_at: int
    expires_at: int | None


class HandoverDetail(HandoverRow):
    hops: list[dict[str, Any]]


class AgentRow(BaseModel):
    agent_id: str
    name: str
    version: str
    protocol: str
    capabilities: list[str]
    status: str
    workers: int
    queued: int
    running: int
    breaker: str
    oldest_wait_ms: int
    success_rate: float | None
    mean_ms: float | None
    p95_ms: float | None
    recent_ms: list[float]


class CapabilityRow(BaseModel):
    name: str
    providers: list[str]
    description: str
    aliases: list[str]
    at_most_once: bool
    input_schema: dict[str, Any] | None


class FleetChange(BaseModel):
    revision: int
    diff: str
    warnings: list[str] = Field([], description="Tools or skills that were left out, and servers that did not answer.")
    not_in_file: list[str] = Field([], description="Agents that an earlier apply set and this fleet lacks.")
    removed: list[str] = Field([], description="The same, with `prune`.")
    kept_routes: list[str] = Field([], description="Capabilities whose route a rollout holds.")
    replay: Any = Field(None, description="With `dry_run`: how recent tasks would have been routed.")


class Issued(BaseModel):
    token: str
    webhook_secret: str


class Registered(Issued):
    agent_id: str
    revision: int
    heartbeat_ms: int
    warnings: list[str] = Field([], description="Tools or skills that were left out, and servers that did not answer.")


class MessageTaken(BaseModel):
    task_ids: list[str]
