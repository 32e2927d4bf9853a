"""Facts about one request, for whichever gateway gets a repeat of it. Each is kept for a day."""

import hashlib

from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection

_DAY_S = 86_400


class Memo:
    def __init__(self, redis: Connection, name: str) -> None:
        self._redis, self._name = redis, name

    def read(self) -> str | None:
        fact = self._redis.ask("GET", keys.REPEATS + self._name)
        return fact.decode() if fact else None

    def write(self, fact: str) -> None:
        self._redis.ask("SET", keys.REPEATS + self._name, fact, "EX", _DAY_S)

    def erase(self) -> None:
        self._redis.ask("DEL", keys.REPEATS + self._name)

    def place_of(self, entry: str) -> int:
        """Where `entry` comes among all that were ever given here, from 1. Asked again, or at once, it is the same."""
        return int(self._redis.run("number_call", {"memo": self._name, "entry": entry, "keep_s": _DAY_S})["place"])


class RequestDedup:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def memo(self, *about: object) -> Memo:
        return Memo(self._redis, hashlib.sha256(ascii(about).encode()).hexdigest())
