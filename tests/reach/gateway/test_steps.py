"""Any step or item can be read, and a costly expression fails only its own step or submission."""

import pytest

from reach.local.fakes import Answer
from tests.reach.cli.inline import reach, reach_json

PAGE = "x" * 900_000
DOUBLING = "['x']" + ".map(a, [a, a])" * 26
INNER = {"id": "inner", "capability": "x.echo", "inputs": {"twice": "params.n * 2"}}


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("echo", "x.echo", lambda call: Answer(call["params"]))
    bare.agent("large", "x.large", Answer(PAGE))
    bare.agent("routed", "x.routed")
    when = "size(params.many.map(q, params.doc + 'a')) > 0"
    routes = [{"capability": "x.routed", "when": when, "targets": ["routed"]}]
    bare.start(workflows={"sub": {"steps": [INNER]}}, routes=routes)
    bare.gateway()
    return bare


def run(http, *steps, **params):
    return http.post("/v1/tasks?wait=60", json={"steps": steps, "params": params}).json()


def each(**what):
    return {"id": "each", "for_each": "params.items", "inputs": {"n": "item"}, **what}


def test_steps_items_and_their_steps_are_read_by_their_owner(stack):
    ann, bo = stack.holder("ann"), stack.holder("bo")
    never = {"id": "never", "capability": "x.echo", "when": "false"}
    task_id = run(ann, each(workflow="sub"), never, items=[5, 6])["task_id"]
    steps = f"/v1/tasks/{task_id}/steps"
    for step_id, expected in {
        "each": ("SUCCEEDED", None, [{"twice": 10}, {"twice": 12}]),
        "each[1]": ("SUCCEEDED", {"n": 6}, {"twice": 12}),
        "each[1]/inner": ("SUCCEEDED", {"twice": 12}, {"twice": 12}),
        "never": ("SKIPPED", None, None),
    }.items():
        step = ann.get(f"{steps}/{step_id}").json()
        assert (step["status"], step["params"], step["result"]) == expected
        assert reach_json("status", task_id, "--step", step_id) == step
    assert '"twice": 12' in reach("status", task_id, "--step", "each[1]").stdout
    assert bo.get(f"{steps}/each").json()["error"]["code"] == "task_not_found"
    for step_id, hint in {
        "eech": "did you mean each",
        "each[2]": "each[0] to each[1]",
        "each[0]/iner": "did you mean each[0]/inner",
        "never[0]": "never is SKIPPED",
        "%00": "known: each",
    }.items():
        reply = ann.get(f"{steps}/{step_id}")
        assert (reply.status_code, reply.json()["error"]["code"]) == (404, "step_not_found")
        assert hint in reply.json()["error"]["message"]


def test_status_says_how_to_read_items_that_could_not_be_gathered(stack):
    task = run(stack.admin, each(capability="x.large"), items=list(range(20)))
    assert task["error"]["code"] == "too_large"
    assert f"reach status {task['task_id']} --step 'each[0]'" in reach("status", task["task_id"]).stdout
    assert reach_json("status", task["task_id"], "--step", "each[0]")["result"] == PAGE


def test_a_costly_expression_fails_only_what_it_belongs_to(stack):
    first = {"id": "first", "capability": "x.echo"}
    costly = {"id": "costly", "capability": "x.echo", "inputs": {"x": DOUBLING}}
    assert run(stack.admin, costly)["error"]["code"] == "too_large"
    assert (
        run(stack.admin, first, costly | {"depends_on": ["first"]})["steps"]["costly"]["error"]["code"] == "too_large"
    )
    uncompilable = costly | {"depends_on": ["first"], "inputs": {"x": DOUBLING.replace("[a, a]", "{a: a}")}}
    refusal = run(stack.admin, first, uncompilable)["error"]
    assert refusal["code"] == "too_large" and "steps[1].inputs.x" in refusal["message"]
    assert stack.admin.run("x.routed", {"many": [0] * 2000, "doc": PAGE})["error"]["code"] == "too_large"
    assert run(stack.admin, first)["status"] == "SUCCEEDED"
