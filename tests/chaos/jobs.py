"""What the campaign submits. A job has a number of its own, so the checker needs none of Reach's ids."""

import random

#: Each kind's steps, with what each depends on.
SHAPES = {
    "single": {"main": []},
    "graph": {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"], "e": ["b"]},
    "approval": {"draft": [], "send": ["draft"]},
    "payment": {"check": [], "pay": ["check"], "ship": ["pay"]},
}
_WEIGHTS = {"single": 88, "graph": 5, "approval": 3, "payment": 4}
PAYMENT = "pay"


def kinds(seed, count, among=tuple(SHAPES)):
    return random.Random(seed).choices(among, [_WEIGHTS[kind] for kind in among], k=count)


def agent_of(step):
    return "bank" if step == PAYMENT else "work"


def workflows():
    return {
        kind: {
            "steps": [
                {"id": step, "capability": agent_of(step), "depends_on": needs, "approval": step == "send"}
                for step, needs in shape.items()
            ]
        }
        for kind, shape in SHAPES.items()
    }
