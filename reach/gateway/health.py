"""Routes for probes."""

from fastapi import APIRouter, Response

from reach.gateway.blocking import blocking
from reach.gateway.shapes import Done, answer
from reach_tasks import store

router = APIRouter(tags=["health"])


@router.get("/healthz", response_model=Done)
async def healthz() -> Response:
    """The process is alive."""
    return answer({"ok": True})


@router.get("/readyz", response_model=Done)
async def readyz() -> Response:
    """Redis answers."""
    try:
        await blocking(store.exchange, ("PING",))
    except store.StoreUnavailable:  # anyone may ask, so the answer names no address
        raise store.StoreUnavailable(message="Redis is not answering") from None
    return answer({"ok": True})
