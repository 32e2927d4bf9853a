"""Tickets, with which a browser reads one task's stream and holds no token. Only their hashes are stored."""

import hmac
import secrets
import time
from dataclasses import dataclass

from pydantic import BaseModel

from reach_routing.common.errors import ReachError
from reach_routing.fleet.access import Caller
from reach_tasks.fleet import tokens
from reach_tasks.ledger import Ledger
from reach_tasks.settings import settings

LASTS_S = 3600


class _Stored(BaseModel, defer_build=True):
    task_id: str
    #: The digest of the token that made it. REACH_ADMIN_TOKEN may be guessable, so it gets a salted `proof` instead.
    token: str | None = None
    proof: str | None = None


@dataclass(frozen=True)
class Ticket:
    task_id: str
    #: The digest of the token that made it; None for REACH_ADMIN_TOKEN.
    token: str | None
    ends: float

    def maker(self, ledger: Ledger) -> Caller:
        """Refuses once that token has been revoked."""
        if (holder := ledger.tokens.holder_of(self.token) if self.token else tokens.ADMIN) is None:
            raise refusal()
        return holder


def refusal() -> ReachError:
    return ReachError("unauthenticated", "this ticket is unknown or has ended; ask for another")


def create(ledger: Ledger, task_id: str, token: str) -> str:
    secret = secrets.token_urlsafe(32)
    maker = {"proof": _proof(secret)} if tokens.is_admin_token(token) else {"token": tokens.digest(token)}
    ledger.tokens.add_ticket(tokens.digest(secret), _Stored(task_id=task_id, **maker).model_dump_json(), LASTS_S)
    return secret


def find(ledger: Ledger, secret: str) -> Ticket:
    text, left_s = ledger.tokens.ticket(tokens.digest(secret))
    stored = _Stored.model_validate_json(text) if text else None
    if not stored or not (stored.token or hmac.compare_digest(stored.proof or "", _proof(secret))):
        raise refusal()
    return Ticket(stored.task_id, stored.token, time.monotonic() + left_s)


def _proof(secret: str) -> str:
    admin_token = settings().admin_token
    return hmac.new(
        secret.encode(), (admin_token.get_secret_value() if admin_token else "").encode(), "sha256"
    ).hexdigest()
