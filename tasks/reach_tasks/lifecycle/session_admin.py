"""Stored sessions, as an operator sees them."""

import json

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.model.tenants import own_tenant
from reach_tasks.fleet import tokens
from reach_tasks.ledger import Ledger, keys


def _key(ledger: Ledger, session_id: str, owner: str | None, tenant: str | None) -> str:
    """The session's key. Several owners may use one id: the one with no token wins, else `owner` must choose."""
    agents = [Caller.of_agent(card).owner for card in ledger.fleet.fresh().cards.values()]
    owners = [owner] if owner is not None else sorted({"", tokens.ADMIN.name, *ledger.tokens.past_owners(), *agents})
    key_of = {
        each: keys.owned(keys.scope(each, None if tenant == own_tenant(each) else tenant), session_id)
        for each in owners
    }
    found = [each for each in owners if ledger.sessions.exists(key_of[each])]
    if not found:
        hint = f" of the tenant {tenant}" if tenant else "; if its tasks named a tenant, give that with --tenant"
        raise ReachError("session_not_found", f"there is no session {session_id!r}{hint}")
    if len(found) > 1 and found[0]:
        raise ReachError(
            "invalid_params", f"several callers have a session {session_id!r}; choose with --owner: {', '.join(found)}"
        )
    return key_of[found[0]]


def dump(ledger: Ledger, session_id: str, owner: str | None, tenant: str | None) -> Object:
    session = ledger.sessions.read(_key(ledger, session_id, owner, tenant))
    return {
        "session_id": session_id,
        "messages": [
            message | {"private": turn.private} for turn in session.read_turns() for message in turn.messages()
        ],
        "summary": session.summary_text,
        "state": {key: json.loads(text) for key, text in session.state.items()},
    }


def delete(ledger: Ledger, session_id: str, owner: str | None, tenant: str | None) -> None:
    ledger.sessions.delete(_key(ledger, session_id, owner, tenant))
