"""Bearer tokens, of which only hashes are stored, and the secrets that sign webhooks."""

import base64
import hashlib
import hmac
import secrets

from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_tasks.ledger import Ledger
from reach_tasks.settings import settings

ADMIN = Caller(name="admin", role="admin")
_SHORTEST = 16


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"


def create(ledger: Ledger, holder: Caller, *, another: bool = False) -> Object:
    """The token, which is never shown again. With `another`, an agent that has one gets one more like it."""
    if holder.name == ADMIN.name:
        raise ReachError("token_exists", "the name admin belongs to REACH_ADMIN_TOKEN")
    token = f"reach_{secrets.token_urlsafe(32)}"
    if not (secret := ledger.tokens.create(holder, digest(token), _new_secret(), another=another)):
        raise ReachError(
            "token_exists", f"there is a token named {holder.name}; revoke it first, or choose another name"
        )
    return {"name": holder.name, "role": holder.role, "token": token, "webhook_secret": secret}


def revoke(ledger: Ledger, name: str) -> None:
    if not (name.isprintable() and ledger.tokens.revoke(name)):
        raise ReachError(
            "token_not_found",
            f"there is no token named {name}{suggest(name, (each.name for each in ledger.tokens.holders()))}",
        )


def check_admin_token() -> None:
    admin_token = settings().admin_token
    if admin_token and len(admin_token.get_secret_value()) < _SHORTEST:
        raise ReachError("invalid_settings", f"REACH_ADMIN_TOKEN should be at least {_SHORTEST} characters")


def is_admin_token(token: str) -> bool:
    """Whether this is `REACH_ADMIN_TOKEN`, which is not stored."""
    admin_token = settings().admin_token
    return admin_token is not None and hmac.compare_digest(digest(token), digest(admin_token.get_secret_value()))


def holder_of(ledger: Ledger, token: str) -> Caller | None:
    return ledger.tokens.holder_of(digest(token))


def webhook_secret(ledger: Ledger, owner: str = "") -> str:
    """Direct producers, REACH_ADMIN_TOKEN and `notify_url` share one secret, stored under the empty name."""
    return ledger.tokens.webhook_secret("" if owner == ADMIN.name else owner, _new_secret())
