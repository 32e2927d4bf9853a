"""The ledger's functions block, so the gateway runs them on a few threads, one Redis connection each."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from reach_tasks.store import StoreUnavailable

P = ParamSpec("P")
T = TypeVar("T")
_threads = ThreadPoolExecutor(8, "ledger")
_last_outage: tuple[float, str] = (0, "")


async def blocking(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    queued_at = time.monotonic()

    def run() -> T:
        global _last_outage
        if _last_outage[0] > queued_at:  # or each request behind a frozen Redis would wait out its own timeout
            raise StoreUnavailable(message=_last_outage[1])
        try:
            return function(*args, **kwargs)
        except StoreUnavailable as error:
            _last_outage = time.monotonic(), "Redis is not answering; nothing was changed"
            raise error

    return await asyncio.get_running_loop().run_in_executor(_threads, run)
