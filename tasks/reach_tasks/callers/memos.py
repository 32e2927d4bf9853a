"""Facts about one request, for whichever gateway gets a later one. Each is kept for a day."""

import hashlib

from reach_tasks.storage import keys, store

_DAY_S = 86_400


class Memo:
    def __init__(self, *about: object) -> None:
        self._key = keys.REPEATS + hashlib.sha256(ascii(about).encode()).hexdigest()

    def read(self) -> str | None:
        [fact] = store.exchange(("GET", self._key))
        return fact.decode() if fact else None

    def write(self, fact: str) -> None:
        store.exchange(("SET", self._key, fact, "EX", _DAY_S))

    def erase(self) -> None:
        store.exchange(("DEL", self._key))

    def place_of(self, entry: str) -> int:
        """Where `entry` comes among all that were ever given here, from 1. Asked again, or at once, it is the same."""
        _, _, entries = store.exchange(
            ("RPUSH", self._key, entry), ("EXPIRE", self._key, _DAY_S), ("LRANGE", self._key, 0, -1)
        )
        return list(dict.fromkeys(entries)).index(entry.encode()) + 1
