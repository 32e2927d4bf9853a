"""Routes for probes."""

from fastapi import APIRouter, Response

from reach.gateway.answering import answer
from reach.gateway.blocking import blocking_anonymous
from reach.gateway.shapes import Done

router = APIRouter(tags=["health"])


@router.get("/healthz", response_model=Done)
async def healthz() -> Response:
    """The process is alive."""
    return answer({"ok": True})


@router.get("/readyz", response_model=Done)
async def readyz() -> Response:
    """Redis answers."""
    await blocking_anonymous(lambda ledger: ledger.server.ping())
    return answer({"ok": True})
