"""What has come due, lent to one sweeper at a time."""

from pydantic import BaseModel

from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection


class Sweep(BaseModel):
    #: Entries of `keys.DUE`, each `KIND|SUBJECT`; and steps whose leases have run out.
    due: list[str] = []
    expired: list[str] = []
    #: There are more of those than one sweep takes.
    more: bool
    #: The agents with a backlog that cannot work it off, and for how long each has been down.
    down: dict[str, int]
    #: There are observations to learn from.
    observed: bool
    revision: int


class Sweeps:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def sweep(self, sweeper: str) -> Sweep | None:
        """None if it is another sweeper's turn."""
        reply = self._redis.run("sweep", {"sweeper": sweeper})
        return Sweep(**reply) if "turn" in reply else None

    def done(self, *entries: str) -> None:
        """These do not come due again."""
        self._redis.exchange(("ZREM", keys.DUE, *entries), ("ZREM", keys.LEASES, *entries))
