"""Routes that agents call."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response

from reach.gateway.answering import answer
from reach.gateway.blocking import blocking, blocking_anonymous, blocking_slow
from reach.gateway.guard import AgentOrAdmin, Anyone, bearer
from reach.gateway.shapes import Done, MessageTaken, Registered
from reach_routing.common.errors import ReachError
from reach_routing.common.fields import Model, Name
from reach_routing.common.payload import encode
from reach_routing.fleet.access import denied
from reach_routing.model import outcomes
from reach_routing.model.cards import Card
from reach_routing.model.envelope import Envelope, Event
from reach_tasks.fleet import registration
from reach_tasks.lifecycle import envelopes, publishing, replies
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing

router = APIRouter(tags=["agents"])
ANY_JSON: dict[str, Any] = {"requestBody": {"required": True, "content": {"application/json": {"schema": {}}}}}


def body_of(model: type[Model]) -> dict[str, Any]:
    """For a route that checks its ticket before it reads a body."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": model.model_json_schema()}}}}


class AgentWarning(Model):
    text: str


class Heartbeat(Model):
    agent_id: Name


@router.post("/agent/register", response_model=Registered)
async def register(card: Card, caller: AgentOrAdmin, request: Request) -> Response:
    """Add or update a card. The agent is then offline whenever it misses three heartbeats."""
    encode(await request.json(), "card", settings(), "invalid_card")
    return answer(await blocking_slow(registration.register, card, caller, bearer(request.headers)))


@router.post("/agent/heartbeat", response_model=Done)
async def heartbeat(body: Heartbeat, caller: AgentOrAdmin) -> Response:
    """Keep an agent online."""
    if caller.role == "agent" and body.agent_id != caller.name:
        raise denied(f"this token speaks for {caller.name} only")
    await blocking(registration.heartbeat, body.agent_id)
    return answer({"ok": True})


@router.post("/agent/message", response_model=MessageTaken)
async def message(envelope: Envelope, caller: AgentOrAdmin, request: Request) -> Response:
    """An envelope agent's request, response, event or heartbeat."""
    return answer(await blocking(envelopes.receive, envelope, caller, tracing.caller_in(request.headers)))


@router.get("/v1/schemas/envelope", response_model=dict[str, Any])
async def envelope_schema(caller: Anyone) -> Response:
    """The JSON Schema of an envelope."""
    return answer(Envelope.published_schema())


@router.post("/v1/replies/{ticket}", response_model=Done, openapi_extra=ANY_JSON)
async def deferred_reply(ticket: str, request: Request) -> Response:
    """The `reply_to` of an attempt. The URL is its own credential, and is good once."""
    await blocking_anonymous(replies.reporter_of, ticket)  # before a stranger's body is read
    await blocking(replies.accept, ticket, outcomes.of_reply(await json_body(request)))
    return answer({"ok": True})


@router.post("/v1/replies/{ticket}/progress", response_model=Done, openapi_extra=ANY_JSON)
async def progress(ticket: str, request: Request) -> Response:
    """Add an event to the trace of a running attempt."""
    attempt = await blocking_anonymous(replies.attempt_of, ticket)
    data = encode(await json_body(request), "progress", settings())
    await blocking(lambda _: attempt.add_progress(data))
    return answer({"ok": True})


@router.post("/v1/replies/{ticket}/events", response_model=Done, openapi_extra=body_of(Event))
async def publish(ticket: str, request: Request) -> Response:
    """Send an event to its subscribers, unless an attempt at this step already has."""
    attempt = await blocking_anonymous(replies.attempt_of, ticket)
    event = Event.of(await json_body(request))
    await blocking(lambda _: publishing.publish(attempt, event))
    return answer({"ok": True})


@router.post("/v1/replies/{ticket}/warnings", response_model=Done, openapi_extra=body_of(AgentWarning))
async def warn(ticket: str, request: Request) -> Response:
    """Add a warning to the task of a running attempt. The same words are kept once."""
    attempt = await blocking_anonymous(replies.attempt_of, ticket)
    warning = AgentWarning.of(await json_body(request))
    await blocking(lambda _: attempt.warn(warning.text))
    return answer({"ok": True})


async def json_body(request: Request) -> Any:
    try:
        return json.loads(await request.body())
    except (ValueError, RecursionError):
        raise ReachError("invalid_json", "the body is not JSON; the attempt still waits for its reply") from None
