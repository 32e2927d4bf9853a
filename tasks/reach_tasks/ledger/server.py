"""Redis itself: its clock, its memory, and how durable it is."""

import re
import time
from contextlib import suppress
from typing import Any

import redis

from reach_tasks.ledger import fitness, keys, location
from reach_tasks.ledger.connection import Connection

_REPLICA_WAIT_MS = 1000
#: A replica whose link broke can still be promoted, so it gets this long to come back.
_RECONNECT_S = 10


class Server:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._replica_missing_since: float | None = None
        self._clock_offset_ms: float | None = None

    def client(self) -> Any:
        """A plain client, for Celery's result backend. Raises `store_unsafe` if the server is not fit."""
        return self._redis.client()

    def disconnect(self) -> None:
        self._redis.disconnect()

    def ping(self) -> None:
        self._redis.ask("PING")

    def now_ms(self) -> int:
        """On Redis's clock, which every event is timed by."""
        seconds, micros = self._redis.ask("TIME")
        self.saw_time(now := int(seconds) * 1000 + int(micros) // 1000)
        return now

    def saw_time(self, now_ms: int) -> None:
        self._clock_offset_ms = now_ms - time.monotonic() * 1000

    def estimated_now_ms(self) -> int:
        """Redis's time as last seen, moved on by our own clock. It can only lag."""
        offset_ms = self._clock_offset_ms
        return self.now_ms() if offset_ms is None else int(time.monotonic() * 1000 + offset_ms)

    def memory(self) -> tuple[int, int]:
        """The bytes that it uses, and its maxmemory or 0."""
        sizes = dict(re.findall(rb"^(maxmemory|used_memory):(\d+)", self._redis.ask("INFO", "memory"), re.M))
        return int(sizes[b"used_memory"]), int(sizes.get(b"maxmemory", 0))

    def info(self) -> dict[str, Any]:
        """This and the next two also work on a server that is not fit, for `reach doctor`."""
        return fitness.server_info(self._redis.unchecked_client)

    def lacking_rights(self) -> str | None:
        return fitness.lacking_rights(self._redis.unchecked_client)

    def appendfsync(self) -> str | None:
        with suppress(redis.RedisError):  # hosted Redis blocks CONFIG
            return self._redis.unchecked_client.config_get("appendfsync").get("appendfsync")
        return None

    def is_durable(self) -> bool:
        """Whether every write so far is in Redis's file, and on a replica if there is one."""
        persistence, replication = self._redis.exchange(("INFO", "persistence"), ("INFO", "replication"))
        # While a sync is under way, `appendfsync everysec` answers first and writes its file up to 2 s later.
        if re.search(rb"aof_buffer_length:[1-9]", persistence):
            return False
        if not self._expects_replica(replication):
            return True
        # WAIT covers the connection's own writes, and replication keeps their order. So write, then wait.
        return bool(
            self._redis.exchange(("PUBLISH", keys.REPLICATED, ""), ("WAIT", 1, _REPLICA_WAIT_MS), apart=True)[1]
        )

    def _expects_replica(self, replication: bytes) -> bool:
        if location.uses_sentinel() or re.search(rb"connected_slaves:[1-9]|role:slave", replication):
            self._replica_missing_since = None
            return True
        if b"repl_backlog_active:1" not in replication:  # Redis keeps a backlog for an hour after its last replica left
            return False
        since = self._replica_missing_since = self._replica_missing_since or time.monotonic()
        return time.monotonic() < since + _RECONNECT_S
