"""Stored sessions, as an operator sees them."""

import json

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.policy.sessions import Session
from reach_tasks.fleet import tokens
from reach_tasks.ledger import keys, registry, store


def _key(session_id: str, owner: str | None) -> str:
    """Sessions belong to their caller, so one id may name several. A direct producer's comes first."""
    with store.commands() as server:
        held_a_token = [name.decode() for name in server.hkeys(keys.WEBHOOK_SECRETS)]
        agents = [Caller.of_agent(card).owner for card in registry.fresh().cards.values()]
        owners = [owner] if owner is not None else sorted({"", tokens.ADMIN.name, *held_a_token, *agents})
        found = [each for each in owners if server.exists(keys.SESSION + keys.owned(each, session_id))]
    if not found:
        raise ReachError("session_not_found", f"there is no session {session_id!r}")
    if len(found) > 1 and found[0]:
        raise ReachError(
            "invalid_params", f"several callers have a session {session_id!r}; choose with --owner: {', '.join(found)}"
        )
    return keys.SESSION + keys.owned(found[0], session_id)


def dump(session_id: str, owner: str | None) -> Object:
    session = Session.model_validate_json(store.exchange(("GET", _key(session_id, owner)))[0] or "{}")
    return {
        "session_id": session_id,
        "messages": [
            message | {"private": turn.private} for turn in session.read_turns() for message in turn.messages()
        ],
        "summary": session.told,
        "state": {key: json.loads(text) for key, text in session.state.items()},
    }


def delete(session_id: str, owner: str | None) -> None:
    store.exchange(("DEL", _key(session_id, owner)))
