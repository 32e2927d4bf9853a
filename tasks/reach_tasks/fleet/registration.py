"""Agents that join over HTTP: registration, and the heartbeats that keep them online."""

from reach_routing.common.errors import Mistake, ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller, own_card
from reach_routing.model.cards import Card
from reach_tasks.fleet import changing, tokens
from reach_tasks.ledger import Ledger

MISSED_HEARTBEATS = 3


def register(ledger: Ledger, card: Card, caller: Caller, token: str) -> Object:
    """An admin gets a new token for the agent; an agent keeps its own."""
    by_itself = caller.role == "agent"
    if not by_itself and any(
        each.name == card.agent_id and each.role != "agent" for each in [tokens.ADMIN, *ledger.tokens.holders()]
    ):
        raise ReachError("token_exists", f"{card.agent_id} is the name of a token that is not an agent's")
    try:
        if not card.is_remote:
            kind = "a stdio MCP server" if card.stdio else "a Python agent"
            raise Mistake(("protocol",), f"{kind} is registered by its worker")
        change = changing.register(
            ledger, card, caller.name, lambda old: own_card(caller, card, old) if by_itself else card
        )
    except Mistake as mistake:
        raise ReachError(mistake.code or "invalid_card", str(mistake)) from None
    _keep_alive(ledger, card, card.endpoint)
    if by_itself:
        issued = {"token": token, "webhook_secret": tokens.webhook_secret(ledger, caller.owner)}
    else:
        issued = tokens.create(ledger, Caller(name=card.agent_id, role="agent", may_call=()), another=True)
    return {
        "agent_id": card.agent_id,
        "revision": change.revision,
        "heartbeat_ms": card.heartbeat_ms,
        "token": issued["token"],
        "webhook_secret": issued["webhook_secret"],
        "warnings": list(change.warnings),
    }


def heartbeat(ledger: Ledger, agent_id: str) -> None:
    _keep_alive(ledger, card_of(ledger, agent_id))


def card_of(ledger: Ledger, agent_id: str) -> Card:
    """The error names no other agent, since an agent's token may not list the fleet."""
    if card := ledger.fleet.fresh().cards.get(agent_id):
        return card
    advice = "if `reach unregister` or a rollback removed it, register again (restart `reach serve`)"
    raise ReachError("agent_not_found", f"{agent_id!r} is not in the fleet; {advice}")


def _keep_alive(ledger: Ledger, card: Card, own_endpoint: str | None = None) -> None:
    ledger.agents.keep_alive(card.agent_id, MISSED_HEARTBEATS * card.heartbeat_ms, own_endpoint)
