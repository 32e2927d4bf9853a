"""The connection to Redis. Every failure of it leaves here as `store_unavailable`, within two seconds."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError
from redis.retry import Retry
from redis.sentinel import Sentinel

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_tasks.ledger import keys, location, rights
from reach_tasks.settings import settings

TIMEOUT_S = 1.5
_MOST_CONNECTIONS = 12
#: A connection that answered this recently is not checked first; no Redis restarts so quickly.
_FRESH_S = 0.01


@cache
def client() -> redis.Redis:
    """A client that has not checked its server; see `checked`."""
    no_retry: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "protocol": 2}
    options = location.connection_options() | no_retry
    options |= {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": 1, "max_connections": 100_000}
    if not location.uses_sentinel():
        return redis.Redis(connection_pool=redis.ConnectionPool(**options))
    options = {name: value for name, value in options.items() if name not in ("host", "port")}
    sentinel = Sentinel(
        location.sentinel_addresses(), sentinel_kwargs=location.sentinel_options() | no_retry, **options
    )
    master: redis.Redis = sentinel.master_for(settings().sentinel_master)
    return master


def unavailable(error: Exception) -> StoreUnavailable:
    if isinstance(error, redis.OutOfMemoryError):
        return StoreUnavailable("overloaded", "Redis has reached its maxmemory")
    return StoreUnavailable(
        message=f"Redis at {location.address()} cannot be used ({error}); start it, or check REACH_REDIS_URL"
    )


def is_outage(error: Exception) -> bool:
    """As opposed to a fault in a script."""
    if isinstance(error, redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError | redis.OutOfMemoryError):
        return True
    signs = ("BUSY", "MASTERDOWN", "MISCONF", "NOREPLICAS", "READONLY", "UNBLOCKED", "DB index", "used with replica")
    if isinstance(error, redis.InvalidResponse | NoPermissionError) or _is_denied_halfway(error):
        return True
    return any(sign in str(error) for sign in signs)


def _is_denied_halfway(error: Exception) -> bool:
    """A right was taken away after the start. The script keeps what it had written."""
    return any(sign in str(error) for sign in ("The user executing the script", "ACL failure in script"))


@contextmanager
def commands() -> Iterator[Any]:
    """A checked client, for the few reads and writes that need no script."""
    try:
        yield checked()
    except redis.RedisError as error:
        if not is_outage(error):
            raise
        raise unavailable(error) from None


@cache
def checked() -> redis.Redis:
    """The client, once its server has proved fit to hold accepted tasks."""
    server = client()
    try:
        if objection := lacking_rights() or unfit(server_info()):
            raise ReachError("store_unsafe", f"Redis at {location.address()} {objection}")
        stored: Any = server.get(keys.FORMAT)
        if stored is None:
            server.set(keys.FORMAT, keys.FORMAT_VERSION, nx=True)
    except redis.RedisError as error:
        raise unavailable(error) from None
    if stored is not None and int(stored) > keys.FORMAT_VERSION:
        cause = f"holds data in format {int(stored)}, and this Reach knows formats up to {keys.FORMAT_VERSION}"
        raise ReachError("store_unsafe", f"Redis at {location.address()} {cause}; upgrade Reach")
    return server


def server_info() -> dict[str, Any]:
    """While Redis reads its AOF back, it says that it has none. So wait until it answers a PING."""
    try:
        together: Any = client().pipeline(transaction=False)
        _, info = together.ping().info().execute()
    except redis.RedisError as error:
        raise unavailable(error) from None
    return dict(info)


def lacking_rights() -> str | None:
    try:
        lacking = rights.missing(client())
    except redis.RedisError as error:
        raise unavailable(error) from None
    if not lacking:
        return None
    kinds = [kind for sign, kind in rights.KINDS.items() if any(right.startswith(sign) for right in lacking)]
    user = location.connection_options().get("username", "default")
    return f"denies the user {user} {' and '.join(kinds)} that Reach needs; add to its ACL rule: {' '.join(lacking)}"


def unfit(info: dict[str, Any]) -> str | None:
    """Judges by INFO, since hosted Redis blocks CONFIG."""
    if int(str(info.get("redis_version", 7)).partition(".")[0]) < 7:
        return f"is version {info['redis_version']}; Reach needs Redis 7 or later, or Valkey"
    if info.get("cluster_enabled"):
        return "is a cluster, which Celery cannot use as a broker"
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        return f"may evict accepted tasks (its maxmemory-policy is {policy}); set maxmemory-policy noeviction"
    if not info.get("aof_enabled") and not settings().accept_data_loss:
        return "has no AOF, so a restart would lose accepted tasks; set appendonly yes, or REACH_ACCEPT_DATA_LOSS=true"
    return None


class _Lines:
    """Connections for scripts. Going straight to one costs half of what the client's command path does."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.idle: list[tuple[Any, float]] = []
        self.free = threading.BoundedSemaphore(_MOST_CONNECTIONS)

    def take(self) -> Any:
        try:
            line, used_at = self.idle.pop()
        except IndexError:
            return checked().connection_pool.get_connection()
        try:
            stale = time.monotonic() > used_at + _FRESH_S and line.can_read()
        except redis.ConnectionError:  # Redis hung up while the line was idle
            stale = True
        if stale:
            line.disconnect()
            line.connect()
        return line

    def exchange(self, requests: tuple[tuple[Any, ...], ...]) -> list[Any]:
        line, sent = None, False
        try:
            line = self.take()
            sent = True
            line.send_packed_command(line.pack_commands(requests), check_health=False)
            return [line.read_response() for _ in requests]
        except BaseException as error:
            if line is not None:
                line.disconnect()
                client().connection_pool.release(line)
                line = None
            if not isinstance(error, redis.RedisError) or not is_outage(error):
                raise
            failure = unavailable(error)
            refused = isinstance(error, redis.ResponseError | redis.BusyLoadingError) and not _is_denied_halfway(error)
            failure.sent = sent and not refused
            raise failure from None
        finally:
            if line is not None:
                self.idle.append((line, time.monotonic()))


_lines = _Lines()


def exchange(*requests: tuple[Any, ...]) -> list[Any]:
    """Send commands together and give their replies. A thousand threads share a dozen connections."""
    free = _lines.free
    if not free.acquire(timeout=1):
        raise StoreUnavailable(message=f"Redis at {location.address()} is not keeping up")
    try:
        return _lines.exchange(requests)
    finally:
        free.release()


def exchange_apart(*requests: tuple[Any, ...]) -> list[Any]:
    """The same, without queueing for a connection: for commands that block, and for heartbeats."""
    return _lines.exchange(requests)


def now_ms() -> int:
    """On Redis's clock, which every event is timed by."""
    [[seconds, micros]] = exchange(("TIME",))
    return int(seconds) * 1000 + int(micros) // 1000


def disconnect() -> None:
    """Forget this Redis, so that the next use reads the settings again."""
    if client.cache_info().currsize:
        client().connection_pool.disconnect()
    for cached in (client, checked, settings):
        cached.cache_clear()
    _lines.reset()
