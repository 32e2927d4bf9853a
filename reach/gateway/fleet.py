"""Routes that show and change the fleet."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from pydantic import Field

from reach.gateway import answering
from reach.gateway.answering import Cursor, Limit, answer
from reach.gateway.blocking import blocking, blocking_slow
from reach.gateway.guard import Admin, Anyone, Operator
from reach.gateway.shapes import AgentRow, CapabilityRow, FleetChange, Revision
from reach_routing.common.errors import Mistake, ReachError
from reach_routing.common.fields import Model
from reach_routing.common.payload import Object
from reach_routing.fleet.source import Source
from reach_tasks.fleet import changing, revisions
from reach_tasks.ledger import Ledger
from reach_tasks.reports import overview
from reach_tasks.settings import settings

router = APIRouter(prefix="/v1", tags=["fleet"])
_FLEET_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}}


class Forced(Model):
    force: bool = Field(False, description="Remove an agent even if steps that wait for it will fail.")


async def _revision_seen(if_match: Annotated[str | None, Header()] = None) -> int:
    """The revision in `If-Match`. It is required, so that nobody overwrites a change that they have not seen."""
    if if_match is None:
        raise ReachError("revision_required", "send If-Match with the ETag of GET /v1/fleet")
    if not (revision := if_match.removeprefix("W/").strip('" ')).isdecimal() or len(revision) > 12:
        raise ReachError("stale_revision", "If-Match should be the ETag of GET /v1/fleet")
    return int(revision)


def _etag(revision: int) -> dict[str, str]:
    return {"ETag": f'"{revision}"'}


IfMatch = Annotated[int, Depends(_revision_seen)]
RevisionNumber = Annotated[int, Path(ge=0, le=10**12)]


@router.get("/agents", response_model=list[AgentRow])
async def list_agents(caller: Operator, request: Request, limit: Limit = 200, cursor: Cursor = None) -> Response:
    after = answering.position(cursor)
    cards = (await blocking(lambda ledger: ledger.fleet.fresh())).cards
    wanted = [cards[agent_id] for agent_id in sorted(cards) if after is None or agent_id > after[1]][: limit + 1]
    return answering.page_by_name(await blocking(overview.agents, wanted), "agent_id", limit, cursor, request)


@router.get("/capabilities", response_model=list[CapabilityRow])
async def list_capabilities(caller: Anyone, request: Request, limit: Limit = 200, cursor: Cursor = None) -> Response:
    """The capabilities that this token may call."""
    return answering.page_by_name(await blocking(overview.capabilities, caller), "name", limit, cursor, request)


@router.get("/fleet", response_model=dict[str, Any])
async def get_fleet(caller: Admin) -> Response:
    """The fleet, as a file that PUT takes. Its `ETag` is its revision."""
    fleet = await blocking(changing.export)
    return answer(fleet, headers=_etag(fleet["revision"]))


@router.put("/fleet", response_model=FleetChange, openapi_extra=_FLEET_BODY)
async def put_fleet(
    caller: Admin, seen: IfMatch, request: Request, prune: bool = False, dry_run: bool = False, force: bool = False
) -> Response:
    """Like `reach apply`, in JSON or YAML. `force` may also be a key of the body."""
    report = await blocking_slow(
        _apply, await request.body(), seen, caller.name, prune=prune, dry_run=dry_run, force=force
    )
    return answer(report, headers=_etag(report["revision"]))


def _apply(
    ledger: Ledger, body: bytes, revision: int, author: str, *, prune: bool, dry_run: bool, force: bool
) -> Object:
    source = Source("the body", body, settings())
    try:
        if isinstance(source.data, dict) and "force" in source.data:
            force |= Forced.read({"force": source.data.pop("force")}).force
        file = changing.FleetFile.read(source.data)
        return changing.apply(ledger, file, author, only_at=revision, prune=prune, force=force, dry_run=dry_run)
    except Mistake as mistake:
        raise source.blame(mistake) from None


@router.get("/revisions", response_model=list[Revision])
async def list_revisions(caller: Admin, request: Request, limit: Limit = 50, cursor: Cursor = None) -> Response:
    """The fleet's revisions, newest first."""
    after = answering.position(cursor)
    rows = [
        row
        for row in await blocking(lambda ledger: ledger.fleet.revisions())
        if after is None or row["revision"] < after[0]
    ]
    return answering.page(rows[:limit], (rows[limit - 1]["revision"], "") if len(rows) > limit else None, request)


@router.get("/revisions/{revision}/rollback", response_model=FleetChange)
async def preview_rollback(revision: RevisionNumber, caller: Admin) -> Response:
    """What a rollback would change. Nothing is stored, and the `ETag` is the fleet's."""
    change = await blocking_slow(revisions.rollback, revision, caller.name, dry_run=True)
    return answer(change.report(), headers=_etag(change.revision))


@router.post("/revisions/{revision}/rollback", response_model=FleetChange)
async def rollback(revision: RevisionNumber, caller: Admin, seen: IfMatch, body: Forced | None = None) -> Response:
    change = await blocking_slow(
        revisions.rollback, revision, caller.name, force=bool(body and body.force), only_at=seen
    )
    return answer(change.report(), headers=_etag(change.revision))
