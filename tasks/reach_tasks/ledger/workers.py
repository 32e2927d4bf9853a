"""A worker in the ledger: the messages that it takes, and the heartbeat that keeps it and its leases alive."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.scripts import ScriptCall

#: A heartbeat renews this many leases in one call, which takes Redis a few milliseconds.
_MOST_LEASES = 2000


@dataclass(slots=True)
class Presence:
    """What a worker says for one of its pools."""

    agent: str
    worker: str
    leases: list[str]
    leaving: bool


class Renewal(NamedTuple):
    #: Leases that are no longer anyone's.
    stale: list[str]
    #: How many of the rest wait on nested calls.
    calling: int


class Workers:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def take_messages(self, lists: list[str], most: int, wait_s: float) -> "asyncio.Task[list[Any]]":
        """From a greenlet. `messages_in` reads the task's result. They come from the first list that has any."""
        return self._redis.block(("BLMPOP", wait_s, len(lists), *lists, "RIGHT", "COUNT", most), wait_s)

    @staticmethod
    def messages_in(replies: list[Any]) -> list[bytes]:
        return list(replies[0][1]) if replies[0] else []

    def heartbeat(self, pools: list[Presence]) -> list[Renewal]:
        firsts = self._redis.run_many("heartbeat", [_call(pool, 0) for pool in pools], apart=True)
        renewals = []
        for pool, first in zip(pools, firsts, strict=True):
            rest = range(_MOST_LEASES, len(pool.leases), _MOST_LEASES)
            replies = [first, *(self._redis.run_many("heartbeat", [_call(pool, at)], apart=True)[0] for at in rest)]
            stale = [lease for reply in replies for lease in reply.get("stale", ())]
            renewals.append(Renewal(stale, sum(reply["calling"] for reply in replies)))
        return renewals


def _call(pool: Presence, first: int) -> ScriptCall:
    return ScriptCall(replace(pool, leases=pool.leases[first : first + _MOST_LEASES]))
