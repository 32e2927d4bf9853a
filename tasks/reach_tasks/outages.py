"""Waiting for Redis, the archive or the file store to come back."""

from collections.abc import Callable
from typing import TypeVar

from reach_routing.common.errors import StoreUnavailable
from reach_tasks import event_loop

T = TypeVar("T")
_PAUSE_S = 0.2


def through_outage(action: Callable[[], T], gives_up: Callable[[], bool] = lambda: False) -> T:
    """Call `action` until it raises no `StoreUnavailable`, so it must be safe to repeat."""
    while True:
        try:
            return action()
        except StoreUnavailable:
            if gives_up():
                raise
        event_loop.sleep(_PAUSE_S)
