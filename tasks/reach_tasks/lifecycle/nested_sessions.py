"""The session that an agent names in a nested call.

An agent serves many callers, who may well use the same session id, and it may pass that id on. So the id gets the
calling task's owner as a prefix, as in `ann/s-1` or, one call deeper, `agent:triage/ann/s-1`. Where that prefix does
not name the token behind the call, the session is kept under its tenant as well: it is scoped.
"""

import re

from reach_routing.model.tenants import DEFAULT_TENANT
from reach_tasks.ledger import keys
from reach_tasks.ledger.records import TaskView

_TOKEN_IN_ID = re.compile(r"(?:agent:[^/]*/)+([^/]+)/")


def prefixed(session_id: str, caller: TaskView) -> str:
    prefix = f"{caller.head.owner}/"
    return prefix + session_id.removeprefix(prefix)


def is_scoped(session_id: str | None, caller: TaskView, owner: str) -> bool:
    """Whether the session is stored under its tenant too. `session_id` has no prefix yet; `owner` is the agent."""
    head, ledger = caller.head, caller.ledger
    if not head.callers or (session_id is not None and session_id == head.session_id):
        return head.is_scoped
    stored_id = prefixed(session_id, caller) if session_id else ""
    token = (found := _TOKEN_IN_ID.match(stored_id)) and found[1]
    if token == head.tenant != DEFAULT_TENANT:  # a session stored in format 1 is unscoped, and is this token's own
        scoped, unscoped = (keys.owned(each, stored_id) for each in (keys.scope(owner, head.tenant), owner))
        return not ledger.sessions.exists(unscoped) or ledger.sessions.exists(scoped)
    return head.is_scoped or head.tenant != DEFAULT_TENANT or (bool(token) and token in ledger.tokens.past_owners())
