"""The web console: its files, which anyone may fetch, and the views of the ledger that only it needs."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from reach.gateway.answering import answer
from reach.gateway.blocking import blocking
from reach.gateway.guard import Anyone, Operator
from reach.gateway.shapes import StepDetail, TaskDocument
from reach_routing.common.errors import ReachError
from reach_routing.model.spans import Span
from reach_tasks.lifecycle import step_details
from reach_tasks.reports import route_shares, traces
from reach_tasks.settings import settings

router = APIRouter(tags=["console"])

_FOLDER = Path(__file__).parents[1] / "console"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Header(BaseModel):
    now: int
    handovers: int | None = Field(description="How many are open; null for a role that cannot see them.")
    flower_url: str | None


class Share(BaseModel):
    agent_id: str
    fallback: bool
    meant: float = Field(description="Its share by weight, from 0 to 1.")
    real: float | None = Field(description="Its share of the steps counted.")


class RouteRow(BaseModel):
    capability: str
    when: str | None
    adaptive: bool
    steps: int = Field(description="Those it routed among the latest 500 tasks, since the routes last changed.")
    agents: list[Share]


class Trace(BaseModel):
    task: TaskDocument
    request: str | None
    params: dict[str, Any]
    metadata: dict[str, Any]
    session_id: str | None
    owner: str
    caller_id: str | None = Field(description="For a nested call: the task that made it.")
    calls: list[dict[str, Any]] = Field(description="Its latest nested calls, of those that this token may read.")
    calls_left_out: int
    starts_at: int | None = Field(description="While it waits for its `countdown` or `eta`.")
    budget_usd: float | None
    graph: list[dict[str, Any]]
    spans: list[Span]
    spans_left_out: int
    unstarted_left_out: int = Field(description="Those of them that no worker started.")
    events: list[dict[str, Any]] = Field(description="Each has its `sentence`: a `text`, and a list of `details`.")
    events_left_out: int
    handovers: list[dict[str, str]]
    handovers_left_out: int
    edits: list[dict[str, Any]] = Field(description="Steps whose params a person edited, with those params.")
    edits_left_out: int
    retries: int = Field(description="How often the task has been retried. Cancel and retry take it.")
    stopped: dict[str, str] | None = Field(description="The error of a cancel, a rejection or a deadline.")
    has_stream: bool
    now: int


class TracedStep(BaseModel):
    step: StepDetail
    parent: str | None
    parts: dict[str, Any] | None = Field(description="A page of its items, rounds or steps, with their statuses.")


@router.get("/", include_in_schema=False)
def page() -> Response:
    return file("index.html")


@router.get("/console/{name:path}", include_in_schema=False)
def file(name: str) -> Response:
    if not (path := _FILES.get(name)):
        raise ReachError("not_found", "the console has no such file")
    return Response(path.read_bytes(), headers=_HEADERS, media_type=_TYPES[path.suffix])


@router.get("/v1/console", response_model=Header)
async def header(caller: Anyone) -> Response:
    """What the console shows on every page."""
    return answer(
        {
            "now": await blocking(lambda ledger: ledger.server.now_ms()),
            "handovers": await blocking(lambda ledger: ledger.handovers.count()) if caller.sees_all else None,
            "flower_url": settings().flower_url if caller.sees_all else None,
        }
    )


@router.get("/v1/routes", response_model=list[RouteRow])
async def list_routes(caller: Operator) -> Response:
    """The fleet's routes, and where they really sent recent work."""
    return answer(await blocking(route_shares.routes))


@router.get("/v1/tasks/{task_id}/trace", response_model=Trace)
async def trace(task_id: str, caller: Anyone) -> Response:
    """A task with its graph, its spans, and the events that explain them. A large one is abridged."""
    return answer(await blocking(traces.trace, task_id, caller))


@router.get("/v1/tasks/{task_id}/trace/{step_id:path}", response_model=TracedStep)
async def traced_step(
    task_id: str, step_id: str, caller: Anyone, first: Annotated[int, Query(ge=0, le=10**9)] = 0
) -> Response:
    """A step, and what it is made of."""
    return answer(await blocking(step_details.with_parts, task_id, step_id, caller, first))
