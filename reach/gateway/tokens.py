"""Routes for tokens."""

from fastapi import APIRouter, Response

from reach.gateway.answering import answer
from reach.gateway.blocking import blocking
from reach.gateway.guard import Admin, Anyone
from reach.gateway.shapes import Done, Issued
from reach_routing.fleet.access import Caller, Grant
from reach_tasks.fleet import tokens

router = APIRouter(prefix="/v1", tags=["tokens"])


@router.get("/whoami", response_model=Caller)
async def whoami(caller: Anyone) -> Response:
    return answer(caller.model_dump())


@router.get("/tokens", response_model=list[Caller])
async def list_tokens(caller: Admin) -> Response:
    return answer([holder.model_dump() for holder in await blocking(lambda ledger: ledger.tokens.holders())])


@router.post("/tokens", status_code=201, response_model=Issued)
async def create(grant: Grant, caller: Admin) -> Response:
    """The token is shown this once."""
    return answer(await blocking(tokens.create, grant.holder()), 201)


@router.delete("/tokens/{name}", response_model=Done)
async def revoke(name: str, caller: Admin) -> Response:
    await blocking(tokens.revoke, name)
    return answer({"ok": True})
