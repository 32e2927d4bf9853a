"""Celery's canvas as a workflow."""

import json

import pytest
from celery import chain, chord, group, signature

from reach import ReachError, step, submit_task
from reach_routing.workflows.submissions import Submission

a, b, c, d = (step(name) for name in "abcd")


def graph(canvas):
    return {each["id"]: "".join(each["depends_on"]) for each in Submission.of({"steps": canvas}).steps}


@pytest.mark.parametrize(
    ("canvas", "expected"),
    [
        (a, {"a": ""}),
        (chain(a, group(b, c), d), {"a": "", "b": "a", "c": "a", "d": "bc"}),
        (chord([a, b], c) | d, {"a": "", "b": "", "c": "ab", "d": "c"}),
        (group(a, b) | group(c, d), {"a": "", "b": "", "c": "ab", "d": "ab"}),
        (group(a | b, c) | d, {"a": "", "b": "a", "c": "", "d": "bc"}),
        (a | chord([b], c | d), {"a": "", "b": "a", "c": "b", "d": "c"}),
        (a | group(each for each in (b, c)), {"a": "", "b": "a", "c": "a"}),
        (a | a | step("b", id="a_2"), {"a": "", "a_3": "a", "a_2": "a_3"}),
        (step("x.y") | step(workflow="w"), {"x_y": "", "w": "x_y"}),
        ([a, step("b", depends_on="a")], {"a": "", "b": "a"}),
    ],
)
def test_a_canvas_gives_the_dependencies_also_as_json(canvas, expected):
    assert graph(canvas) == graph(json.loads(json.dumps(canvas))) == expected


@pytest.mark.parametrize(
    ("canvas", "named"),
    [
        (a | signature("shop.add"), "shop.add"),
        (a | submit_task.s("b"), "submit_task"),
        (a | step("b").set(countdown=5), "step b has countdown"),
        (step("b").on_error(signature("shop.alert")), "link_error"),
        (a.clone(args=(1,)), "args"),
        (submit_task.chunks([("a",)], 1), "celery.chunks"),
    ],
)
def test_what_cannot_be_a_workflow_is_refused_by_name(canvas, named):
    with pytest.raises(ReachError, match=f"invalid_workflow: .*{named}"):
        submit_task.delay(steps=canvas)


@pytest.mark.parametrize("canvas", [a, a | b, group(a, b)])
def test_a_step_is_never_sent_as_a_message_of_its_own(stack, canvas):
    with pytest.raises(ReachError, match="submit_task"):
        canvas.delay()
