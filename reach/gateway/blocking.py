"""The ledger's functions block, so the gateway runs them on a few threads. Each is given the ledger first."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from reach_routing.common.errors import ArchiveUnavailable, FilesUnavailable, ReachError, StoreUnavailable
from reach_tasks.ledger import Ledger, open_ledger

P = ParamSpec("P")
T = TypeVar("T")
_threads = ThreadPoolExecutor(8, "ledger")
_slow_threads = ThreadPoolExecutor(4, "fleet")
_last_outage = 0.0


async def blocking(function: Callable[Concatenate[Ledger, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await _on(_threads, partial(function, open_ledger(), *args, **kwargs))


async def blocking_slow(function: Callable[Concatenate[Ledger, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `blocking`, on separate threads, so that slow work such as a change of the fleet holds up no task."""
    return await _on(_slow_threads, partial(function, open_ledger(), *args, **kwargs))


async def _on(threads: ThreadPoolExecutor, function: Callable[[], T]) -> T:
    queued_at = time.monotonic()

    def run() -> T:
        global _last_outage
        if _last_outage > queued_at:  # otherwise each request behind a frozen Redis would wait out its own timeout
            raise away()
        try:
            return function()
        except (ArchiveUnavailable, FilesUnavailable):  # Redis is fine, so other requests go on
            raise
        except StoreUnavailable:
            _last_outage = time.monotonic()
            raise

    return await asyncio.get_running_loop().run_in_executor(threads, run)


async def blocking_anonymous(function: Callable[Concatenate[Ledger, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `blocking`, for a caller with no valid token. Its errors do not reveal Redis's address."""
    try:
        return await blocking(function, *args, **kwargs)
    except ReachError as error:
        if error.code in ("store_unavailable", "store_unsafe"):
            raise away() from None
        raise


def away() -> StoreUnavailable:
    return StoreUnavailable(message="Redis cannot be used just now; try again")
