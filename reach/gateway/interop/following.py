"""What both protocols do with a task: know its caller, remember its request, and say how it is going."""

import hashlib

from reach_routing.access import Caller
from reach_routing.payload import Object, dumps
from reach_tasks.callers.nesting import Attempt
from reach_tasks.storage import keys, store

_DAY_S = 86_400
_WORDS = {
    "started": "{step_id}: started on {agent_id}",
    "succeeded": "{step_id}: succeeded",
    "failed": "{step_id}: failed",
    "skipped": "{step_id}: skipped",
    "retrying": "{step_id}: will be tried again",
    "handed_over": "{step_id}: waits for a person",
}


def progress_of(event: Object) -> str | None:
    """None for an event that only an operator would care about."""
    if event["type"] == "progress":
        return event["data"] if isinstance(event["data"], str) else dumps(event["data"])
    return _WORDS[event["type"]].format_map(event) if event["type"] in _WORDS else None


def calling_attempt(caller: Caller, traceparent: str | None) -> Attempt | None:
    """The attempt that this request is a nested call of."""
    return Attempt.find(caller.name, traceparent[36:52]) if caller.role == "agent" and traceparent else None


class Memo:
    """A fact about one request, for whichever gateway gets a later one. It is kept for a day."""

    def __init__(self, *about: object) -> None:
        self._key = keys.REPEATS + hashlib.sha256(ascii(about).encode()).hexdigest()

    def read(self) -> str | None:
        [fact] = store.exchange(("GET", self._key))
        return fact.decode() if fact else None

    def write(self, fact: str) -> None:
        store.exchange(("SET", self._key, fact, "EX", _DAY_S))

    def erase(self) -> None:
        store.exchange(("DEL", self._key))
