"""An attempt's reports of usage on their way to the ledger."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.model.usage import MOST_REPORTS


class Meter:
    """Sends each report at once. One that may not have arrived goes again with the next, or with the outcome."""

    def __init__(self, send: Callable[[list[Object]], None]) -> None:
        self._send, self._lock = send, threading.Lock()
        self._sender, self._count = "", 0
        self.unsent: list[Object] = []

    def add(self, report: Object) -> None:
        """From any thread."""
        written = {name: _as_json(value) for name, value in report.items() if value is not None}
        with self._lock, suppress(ReachError):
            self._sender, self._count = self._sender or os.urandom(8).hex(), self._count + 1
            self.unsent.append({"sender": self._sender, "number": self._count} | written)
            while self.unsent:
                self._send(self.unsent[:MOST_REPORTS])
                self.unsent = self.unsent[MOST_REPORTS:]


def _as_json(value: object) -> object:
    """A bad number becomes text, which earns the task a warning. It is no reason to fail paid work."""
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        with suppress(OverflowError, ValueError):
            if math.isfinite(value):
                return int(value) if isinstance(value, Integral) else float(value)
    return str(value).encode(errors="replace").decode()
