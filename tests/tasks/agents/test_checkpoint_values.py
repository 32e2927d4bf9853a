"""What a checkpoint gives back, on its first run and on a replay."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

import pytest

from reach import Agent, Context, ReachError, tool
from reach.testing import run_tool
from reach_tasks.agents.agent import running_context


@dataclass
class Point:
    x: int


def points(x: "Unresolvable") -> "list[Point]":  # noqa: F821
    return [Point(x)]


def day() -> date:
    return date(2020, 1, 2)


def sloppy() -> dict:
    return None


async def later():
    return 1


def seen_in_each_run(function):
    seen = []

    class Keeper(Agent):
        name = "keeper"

        @tool
        def keep(self, ctx: Context) -> None:
            assert running_context.get() is ctx
            seen.append(ctx.checkpoint("it", function))
            ctx.sleep(timedelta(days=1))

    run_tool(Keeper(), "keep")
    return seen


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (partial(points, 1), [Point(1)]),
        (day, date(2020, 1, 2)),
        (sloppy, None),
        (lambda: (day(), {3}, Point(2)), ["2020-01-02", [3], {"x": 2}]),
        (lambda: {1: "\ud83d"}, {"1": "\ufffd"}),
    ],
)
def test_both_runs_see_the_same(function, value):
    assert seen_in_each_run(function) == [value, value]


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda: object(), "not JSON"), (lambda: [float("nan")], "NaN"), (later, "checkpoint_async"), (3, "a function")],
)
def test_what_cannot_be_kept_is_named(function, cause):
    with pytest.raises(ReachError, match=cause):
        seen_in_each_run(function)
