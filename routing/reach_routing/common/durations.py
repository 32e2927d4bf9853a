"""Lengths of time, as people read them."""

UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def duration(ms: float | None) -> str | None:
    if ms is None:
        return None
    for unit, least in (("d", 2 * UNIT_MS["d"]), ("h", 2 * UNIT_MS["h"]), ("m", 120_000), ("s", 1000)):
        if ms >= least:
            return f"{ms / UNIT_MS[unit]:.1f} {unit.replace('m', 'min')}"
    return f"{ms:.0f} ms" if ms >= 10 or not ms else f"{ms:.1f} ms"
