"""Agents that join over HTTP: registration, and the heartbeats that keep them online."""

from reach_routing.common.errors import Mistake, ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller, own_card
from reach_routing.model.cards import Card
from reach_tasks.fleet import changing, tokens
from reach_tasks.ledger import registry
from reach_tasks.ledger.scripts import Script

MISSED_HEARTBEATS = 3
_alive = Script("alive")


def register(card: Card, caller: Caller, token: str) -> Object:
    """An admin gets a new token for the agent; an agent keeps its own."""
    by_itself = caller.role == "agent"
    if not by_itself and any(
        each.name == card.agent_id and each.role != "agent" for each in [tokens.ADMIN, *tokens.holders()]
    ):
        raise ReachError("token_exists", f"{card.agent_id} is the name of a token that is not an agent's")
    try:
        if not card.is_remote:
            raise Mistake(("protocol",), "a Python agent is registered by its worker")
        change = changing.register(card, caller.name, lambda old: own_card(caller, card, old) if by_itself else card)
    except Mistake as mistake:
        raise ReachError(mistake.code or "invalid_card", str(mistake)) from None
    _keep_alive(card, card.endpoint)
    if by_itself:
        issued = {"token": token, "webhook_secret": tokens.webhook_secret(caller.owner)}
    else:
        issued = tokens.create(Caller(name=card.agent_id, role="agent", may_call=()), another=True)
    return {
        "agent_id": card.agent_id,
        "revision": change.revision,
        "heartbeat_ms": card.heartbeat_ms,
        "token": issued["token"],
        "webhook_secret": issued["webhook_secret"],
        "warnings": list(change.warnings),
    }


def heartbeat(agent_id: str) -> None:
    _keep_alive(registry.fresh().card(agent_id))


def _keep_alive(card: Card, own_endpoint: str | None = None) -> None:
    _alive(agent=card.agent_id, for_ms=MISSED_HEARTBEATS * card.heartbeat_ms, endpoint=own_endpoint)
