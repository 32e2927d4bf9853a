"""Tokens' hashes and holders, and the secrets that sign webhooks."""

from reach_routing.common.payload import encode
from reach_routing.fleet.access import Caller
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.settings import settings


class Tokens:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def create(self, holder: Caller, digest: str, secret: str, *, another: bool) -> str | None:
        """Gives the holder's webhook secret, or None if the name is taken."""
        text = encode(holder.model_dump(), "token", settings())
        args = {"name": holder.name, "owner": holder.owner, "digest": digest, "holder": text, "secret": secret}
        stored: str | None = self._redis.run("change_token", args | {"another": another}).get("secret")
        return stored

    def revoke(self, name: str) -> bool:
        """False if there was no such token."""
        return "exists" in self._redis.run("change_token", {"name": name, "revoke": True})

    def holders(self) -> list[Caller]:
        texts = set(self._redis.ask("HVALS", keys.TOKENS))
        return sorted(map(Caller.model_validate_json, texts), key=lambda each: each.name)

    def holder_of(self, digest: str) -> Caller | None:
        text = self._redis.ask("HGET", keys.TOKENS, digest)
        return Caller.model_validate_json(text) if text else None

    def add_ticket(self, digest: str, ticket: str, seconds: int) -> None:
        self._redis.ask("SETEX", keys.TICKET + digest, seconds, ticket)

    def ticket(self, digest: str) -> tuple[bytes | None, float]:
        """With the seconds that it has left."""
        text, left_ms = self._redis.exchange(("GET", keys.TICKET + digest), ("PTTL", keys.TICKET + digest))
        return text, left_ms / 1000

    def past_owners(self) -> list[str]:
        """All who have ever had a token."""
        return [name.decode() for name in self._redis.ask("HKEYS", keys.WEBHOOK_SECRETS)]

    def webhook_secret(self, owner: str, if_none: str) -> str:
        _, secret = self._redis.exchange(
            ("HSETNX", keys.WEBHOOK_SECRETS, owner, if_none), ("HGET", keys.WEBHOOK_SECRETS, owner)
        )
        return str(secret.decode())
