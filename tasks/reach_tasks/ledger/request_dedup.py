"""Notes about a request, kept for a day, so that any gateway can recognise a repeat of it."""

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
        """Numbers each distinct entry from 1, in the order that they arrive. The same entry keeps its number."""
        return int(self._redis.run("number_call", {"memo": self._name, "entry": entry, "keep_s": _DAY_S})["place"])


class RequestDedup:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def memo(self, *about: object) -> Memo:
        return Memo(self._redis, hashlib.sha256(ascii(about).encode()).hexdigest())
