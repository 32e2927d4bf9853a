"""Facts about one request, for whichever gateway gets a later one. Each is kept for a day."""

import hashlib

from reach_tasks.ledger import keys, store
from reach_tasks.ledger.scripts import Script

_DAY_S = 86_400
_place = Script("place")


class Memo:
    def __init__(self, *about: object) -> None:
        self._name = hashlib.sha256(ascii(about).encode()).hexdigest()
        self._key = keys.REPEATS + self._name

    def read(self) -> str | None:
        [fact] = store.exchange(("GET", self._key))
        return fact.decode() if fact else None

    def write(self, fact: str) -> None:
        store.exchange(("SET", self._key, fact, "EX", _DAY_S))

    def erase(self) -> None:
        store.exchange(("DEL", self._key))

    def place_of(self, entry: str) -> int:
        """Where `entry` comes among all that were ever given here, from 1. Asked again, or at once, it is the same."""
        return int(_place(memo=self._name, entry=entry, keep_s=_DAY_S)["place"])
