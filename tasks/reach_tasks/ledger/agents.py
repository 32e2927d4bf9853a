"""Agents' live state: their health, their workers, their backlogs and their versions."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel

from reach_routing.common.payload import Object
from reach_routing.model.observations import Recent
from reach_routing.selection.ranking import Health
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.server import Server

_PAGE = 100


class LastError(BaseModel):
    code: str
    message: str
    task_id: str
    at: int


class AgentState(BaseModel):
    """`Health`, in the detail that people are shown."""

    outage: str | None = None
    workers: int
    #: `queued` counts the `held` ones too.
    queued: int
    held: int
    running: int
    backing_off: int
    oldest_wait_ms: int
    breaker: Literal["closed", "open", "half-open"]
    #: In a row, as the breaker counts them.
    failures: int
    #: Attempts in the last 15 minutes, and 10 or -10 if the last ten all succeeded or all failed.
    succeeded: int
    failed: int
    long_streak: int
    last_error: LastError | None = None
    #: Calls a second, while it is throttled.
    pace: float | None = None
    recent: list[str] = []

    def recent_attempts(self) -> list[Recent]:
        """Newest first."""
        return [Recent(score == "1", int(at), float(ms)) for score, ms, at in map(str.split, self.recent)]

    def limiting_pace(self) -> float | None:
        """The pace, unless the workers are the tighter limit: steps wait for them, and they do under half of it."""
        times = [each.agent_ms for each in self.recent_attempts()]
        if self.pace and self.queued > self.held and self.running and sum(times):
            calls_a_second = self.running * 1000 * len(times) / sum(times)
            return self.pace if self.pace <= 2 * calls_a_second else None
        return self.pace


class Versions(BaseModel):
    #: Of those that are live.
    newest: str | None = None
    #: A newer version has no live worker.
    newest_is_away: bool = False
    #: Whether any other than the one that asks is live.
    others: bool
    #: The one whose card is stored.
    carded: str | None = None


class BacklogPage(BaseModel):
    refs: list[str] = []
    cursor: str | None = None


class Agents:
    def __init__(self, redis: Connection, server: Server) -> None:
        self._redis, self._server = redis, server

    def health(self, agent_ids: list[str]) -> dict[str, Health]:
        return {agent_id: Health(**fields) for agent_id, fields in self._read(agent_ids, in_detail=False)}

    def states(self, agent_ids: list[str]) -> dict[str, AgentState]:
        return {agent_id: AgentState(**fields) for agent_id, fields in self._read(agent_ids, in_detail=True)}

    def _read(self, agent_ids: list[str], *, in_detail: bool) -> Iterator[tuple[str, Object]]:
        for first in range(0, len(agent_ids), _PAGE):
            args = {"agents": agent_ids[first : first + _PAGE], "in_detail": in_detail}
            yield from self._redis.run("health", args)["agents"].items()

    def attempt_counts(self, agent_ids: list[str]) -> list[dict[str, int]]:
        """For each agent, by `capability|outcome|bucket`, and its time by `capability|microseconds`."""
        replies = self._redis.exchange(*(("HGETALL", keys.COUNTS + agent_id) for agent_id in agent_ids))
        return [dict(zip(map(bytes.decode, each[::2]), map(int, each[1::2]), strict=True)) for each in replies]

    def workers(self, agent_id: str) -> list[str]:
        """The names of those that are present."""
        present = self._redis.ask("ZRANGE", keys.WORKERS + agent_id, self._server.now_ms(), "+inf", "BYSCORE")
        return [name.decode() for name in present]

    def queue_length(self, queue: str) -> int:
        """The messages in a Celery queue, which has a list for each priority."""
        return sum(self._redis.exchange(*(("LLEN", name) for name in keys.queue_lists(queue))))

    def backlog(
        self,
        agent_id: str,
        place: str,
        *,
        after: str | None = None,
        waited_ms: int | None = None,
        alone_in: Sequence[str] = (),
    ) -> BacklogPage:
        args = {"agent": agent_id, "place": place, "after": after, "waited_ms": waited_ms, "alone_in": alone_in}
        return BacklogPage(**self._redis.run("backlog", args))

    def waiting_steps(self, agent_id: str) -> dict[str, list[str]]:
        """By task: those that are queued, held or backing off."""
        refs: set[bytes] = set()
        for key in (keys.QUEUED, keys.HELD, keys.BACKING_OFF):
            first = 0
            while page := self._redis.ask("ZRANGE", key + agent_id, first, first + 9999):
                refs.update(page)
                first += len(page)
        return keys.steps_by_task(map(bytes.decode, refs))

    def set_paused(self, agent_id: str, paused: bool, paused_before: int | None) -> bool:
        """False if a pause later than `paused_before` is in force."""
        return "refused" not in self._redis.run(
            "pause", {"agent": agent_id, "paused": paused, "paused_before": paused_before}
        )

    def keep_alive(self, agent_id: str, for_ms: int, own_endpoint: str | None) -> None:
        self._redis.run("keep_agent_alive", {"agent": agent_id, "for_ms": for_ms, "endpoint": own_endpoint})

    def live_endpoint(self, agent_id: str) -> str | None:
        """The address that it registered itself, while it sends heartbeats."""
        endpoint, until_ms = self._redis.ask("HMGET", keys.AGENT + agent_id, "own_endpoint", "alive_until")
        return endpoint.decode() if endpoint and float(until_ms or 0) > self._server.now_ms() else None

    def announce_version(self, agent_id: str, version: str, *, is_live: bool, has_card: bool = False) -> Versions:
        args = {"agent": agent_id, "version": version, "is_live": is_live, "has_card": has_card}
        return Versions(**self._redis.run("announce_version", args, apart=True))

    def take_refresh_turn(self, agent_id: str, for_ms: int) -> bool:
        return bool(self._redis.ask("SET", keys.REFRESHED + agent_id, "", "NX", "PX", for_ms))
