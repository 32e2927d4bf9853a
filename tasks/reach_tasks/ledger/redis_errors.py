"""Which of redis-py's errors are outages, which leave the ledger as `store_unavailable`."""

from collections.abc import Iterator
from contextlib import contextmanager

import redis
from redis.exceptions import NoPermissionError

from reach_routing.common.errors import StoreUnavailable
from reach_tasks.ledger import location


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
def translated() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise unavailable(error) from None


def for_caller(error: BaseException, *, sent: bool) -> BaseException:
    """`sent` says that the command had been written, so that it may have run unless Redis refused it."""
    if not isinstance(error, redis.RedisError) or not is_outage(error):
        return error
    failure = unavailable(error)
    was_refused = isinstance(error, redis.ResponseError | redis.BusyLoadingError) and not _is_denied_halfway(error)
    failure.sent = sent and not was_refused
    return failure


class ScriptFailed(redis.ResponseError):
    """A script broke on one of the calls that it served together."""
