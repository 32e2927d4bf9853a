"""A background loop, which outlives any error."""

import threading
import time
from collections.abc import Callable

from reach_routing.common.errors import StoreUnavailable
from reach_tasks.telemetry.logs import frames, log

_AFTER_OUTAGE_S, _AFTER_FAULT_S = 0.2, 1.0


def run_for_ever(name: str, tick: Callable[[], float | None]) -> None:
    """Calls `tick` again and again on a thread of its own. It gives the seconds until the next, or None to end."""
    threading.Thread(target=_loop, args=(name, tick), name=name, daemon=True).start()


def _loop(name: str, tick: Callable[[], float | None]) -> None:
    while True:
        try:
            if (pause_s := tick()) is None:
                return
        except StoreUnavailable:  # which the sweeper reports
            pause_s = _AFTER_OUTAGE_S
        except BaseException as error:  # a panic in a Rust library is no Exception
            log.error(f"the {name} failed", **frames(error))
            pause_s = _AFTER_FAULT_S
        time.sleep(pause_s)
