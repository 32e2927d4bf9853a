"""Whether a Redis is fit to hold accepted tasks."""

from contextlib import suppress
from typing import Any

import redis

from reach_routing.common.errors import ReachError
from reach_tasks.ledger import keys, location, rights
from reach_tasks.ledger.redis_errors import translated
from reach_tasks.settings import settings


def check(server: redis.Redis) -> None:
    """Raises `store_unsafe`, or marks the server with this release's format."""
    if objection := lacking_rights(server) or unfit(server_info(server)) or _of_a_later_release(server):
        raise ReachError("store_unsafe", f"Redis at {location.address()} {objection}")
    if settings().archive_url:  # from now on no task expires unarchived, even while no control worker runs
        with suppress(redis.ResponseError):  # it is full or read-only
            server.hsetnx(keys.ARCHIVE, "on", 1)


def _of_a_later_release(server: redis.Redis) -> str | None:
    with translated():
        stored: Any = server.get(keys.FORMAT)
        if int(stored or 0) < keys.FORMAT_VERSION:
            server.set(keys.FORMAT, keys.FORMAT_VERSION)
    if int(stored or 0) <= keys.FORMAT_VERSION:
        return None
    return (
        f"holds data in format {int(stored)}, and this Reach knows formats up to {keys.FORMAT_VERSION}; upgrade Reach"
    )


def server_info(server: redis.Redis) -> dict[str, Any]:
    """While Redis reads its AOF back, it says that it has none. So wait until it answers a PING."""
    with translated():
        together: Any = server.pipeline(transaction=False)
        _, info = together.ping().info().execute()
    return dict(info)


def lacking_rights(server: redis.Redis) -> str | None:
    with translated():
        lacking = rights.missing(server)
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
