"""Comparisons, their open pairs, and which copies each task has."""

from collections.abc import Collection
from typing import NamedTuple

from pydantic import BaseModel

from reach_routing.common.payload import Object
from reach_routing.rollouts.comparison import Answer, Comparison, Pair
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection

_KEPT_S, _MOST_LISTED, _DRAWN_A_PAGE = 30 * 86_400, 20, 200


class Drawn(BaseModel, defer_build=True):
    """A live step that is to be copied."""

    task: str
    step: str
    answer: Answer
    #: As the candidate would have seen it, in JSON.
    session: str


class Pressure(NamedTuple):
    open_pairs: int
    #: The candidate's steps.
    running: int
    waiting: int
    #: Steps that a limit holds back, at the agents that share its quota.
    held_beside: int


class Comparisons:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def read(self, comparison_id: str) -> Comparison | None:
        text = self._redis.ask("HGET", keys.COMPARISON + comparison_id, "document")
        return Comparison.model_validate_json(text) if text else None

    def latest(self) -> list[Comparison]:
        found = (self.read(each.decode()) for each in reversed(self._redis.ask("ZRANGE", keys.COMPARISONS, 0, -1)))
        return [each for each in found if each]

    def save(self, comparison: Comparison, changed: Collection[Pair] = (), closed: Collection[Pair] = ()) -> bool:
        """False if it has been written since it was read."""
        comparison.version += 1
        args = {
            "id": comparison.id,
            "version": comparison.version - 1,
            "document": comparison.model_dump_json(exclude_defaults=True),
            "changed": {pair.copy_id: pair.model_dump_json() for pair in changed},
            "closed": [pair.copy_id for pair in closed],
        }
        return "recorded" in self._redis.run("save_comparison", args | {"kept_s": _KEPT_S, "most": _MOST_LISTED})

    def open_pair(self, comparison_id: str, pair: Pair) -> None:
        key = keys.PAIRS + comparison_id
        self._redis.exchange(("HSET", key, pair.copy_id, pair.model_dump_json()), ("EXPIRE", key, _KEPT_S))

    def open_pairs(self, comparison_id: str) -> list[Pair]:
        return [Pair.model_validate_json(text) for text in self._redis.ask("HVALS", keys.PAIRS + comparison_id)]

    def count_dropped(self, comparison_id: str, count: int = 1) -> None:
        key = keys.COMPARISON + comparison_id
        self._redis.exchange(("HINCRBY", key, "dropped", count), ("EXPIRE", key, _KEPT_S))

    def summary(self, comparison: Comparison) -> Object:
        dropped = self._redis.ask("HGET", keys.COMPARISON + comparison.id, "dropped")
        return comparison.report() | {"dropped": int(dropped or 0)}

    def take_drawn(self, comparison_id: str) -> list[Drawn]:
        texts = self._redis.ask("RPOP", keys.DRAWN + comparison_id, _DRAWN_A_PAGE)
        return [Drawn.model_validate_json(text) for text in texts or ()]

    def pressure(self, comparison_id: str, agent_id: str, beside: Collection[str]) -> Pressure:
        pairs, running, queued, held, *others = self._redis.exchange(
            ("HLEN", keys.PAIRS + comparison_id),
            ("HLEN", keys.RUNNING + agent_id),
            ("ZCARD", keys.QUEUED + agent_id),
            *(("ZCARD", keys.HELD + each) for each in (agent_id, *beside)),
        )
        return Pressure(pairs, running, queued + held, sum(others))

    def note_copy(self, task_id: str, copy_id: str, kept_s: int) -> None:
        key = keys.SHADOWS + task_id
        self._redis.exchange(("SADD", key, copy_id), ("EXPIRE", key, kept_s))

    def forget_copy(self, task_id: str, copy_id: str) -> None:
        self._redis.ask("SREM", keys.SHADOWS + task_id, copy_id)

    def copies_of(self, task_id: str) -> list[str]:
        return [each.decode() for each in self._redis.ask("SMEMBERS", keys.SHADOWS + task_id)]
