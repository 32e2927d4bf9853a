"""Rates as people write them, such as `500/m`."""

import re
from typing import NamedTuple

from reach_routing.common.durations import UNIT_MS

_RATE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*/\s*(s|sec|second|m|min|minute|h|hour|d|day)\s*", re.I)


class Rate(NamedTuple):
    most: float
    window_ms: int


def read_rate(written: str | None) -> Rate | None:
    """None unless it is a rate above zero."""
    match = _RATE.fullmatch(written or "")
    return Rate(float(match[1]), UNIT_MS[match[2][0].lower()]) if match and float(match[1]) > 0 else None
