"""How well a fleet's matches agree with a person's labels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from reach_routing.common.payload import Object

_SHOWN = 3


class Trial(NamedTuple):
    request: str
    #: None for a request that no capability should get.
    expected: str | None
    best: str | None
    sure: bool


def score(trials: Sequence[Trial]) -> Object:
    """Shares are from 0 to 1, or None where there is nothing to count."""
    inside = [each for each in trials if each.expected]
    outside = [each for each in trials if not each.expected]
    return {
        "requests": len(trials),
        "out_of_scope": len(outside),
        "accuracy": _share([each.best == each.expected for each in inside]),
        "coverage": _share([each.sure for each in inside]),
        "wrong": _share([each.sure and each.best != each.expected for each in trials]),
        "out_of_scope_refused": _share([not each.sure for each in outside]),
        "confused": _confused(trials),
    }


def _share(flags: list[bool]) -> float | None:
    return round(sum(flags) / len(flags), 4) if flags else None


def _confused(trials: Sequence[Trial]) -> list[Object]:
    """The pairs that did most harm come first."""
    pairs: dict[tuple[str | None, str | None], list[Trial]] = defaultdict(list)
    for each in sorted(trials, key=lambda each: not each.sure):
        if each.best != each.expected and (each.expected or each.sure):
            pairs[each.expected, each.best].append(each)
    rows: list[Object] = [
        {
            "expected": expected,
            "matched": best,
            "wrong": sum(each.sure for each in mistakes),
            "asked": sum(not each.sure for each in mistakes),
            "examples": [each.request for each in mistakes[:_SHOWN]],
        }
        for (expected, best), mistakes in pairs.items()
    ]
    return sorted(rows, key=lambda row: (-row["wrong"], -row["asked"]))
