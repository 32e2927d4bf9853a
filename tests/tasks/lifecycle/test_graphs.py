"""Graphs, chains, fan-outs and nested workflows, on real workers."""

import json
import threading

import pytest

from reach import ReachError, get_task
from reach.testing import Answer, eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.filters import Filter
from tests.tasks.lifecycle.rig import REFUSES, STUMBLES, statuses, step

ODD = {"list": [], "object": {}, "none": None, "big": 2**70, "tenth": 0.1, "text": "北京\0🌧", "whole": 1.0}


def held_until(gate):
    return lambda call: {"opened": gate.wait(60)}


# Graphs


def test_params_are_literal_and_inputs_are_expressions(rig):
    inputs = {"city": "params.city", "region": "metadata.region", "next": "steps.a.n + 1"}
    task = rig.run(
        step("a", params={"n": 1}),
        step("b", "a", params={"text": "params.city"}, inputs=inputs),
        params={"city": "1 + 1", "unasked": True},
        metadata={"region": "eu"},
    )
    assert task["result"] == {"text": "params.city", "city": "1 + 1", "region": "eu", "next": 2}


def test_json_passes_through_inputs_unchanged(rig):
    inputs = {name: f"steps.a.{name}" for name in ODD}
    task = rig.run(step("a"), step("b", "a", inputs=inputs), params=ODD)
    assert json.dumps(task["result"]) == json.dumps(ODD)


def test_a_step_with_neither_gets_the_params_that_its_schema_declares(rig):
    rig.run(step("all"), step("cut", capability="city"), step("none", params={}), params={"city": "Oslo", "n": 1})
    assert rig.sent == {"all": {"city": "Oslo", "n": 1}, "cut": {"city": "Oslo"}, "none": {}}


def test_upstream_has_only_direct_dependencies(rig):
    rig.script(a=1, b=2, c=3)
    rig.run(step("a"), step("b", "a"), step("c"), step("d", "b", "c", inputs={"far": "steps.a"}))
    assert (rig.main.calls[-1]["context"]["upstream"], rig.sent["d"]) == ({"b": 2, "c": 3}, {"far": 1})


def test_a_step_waits_only_for_its_own_dependencies_and_a_join_runs_once(rig):
    rig.script(slow=held_until(gate := threading.Event()))
    task_id = rig.submit(step("quick"), step("slow"), step("after", "quick"), step("join", "quick", "slow"))
    eventually(lambda: statuses(get_task(task_id))["after"] == "SUCCEEDED")
    assert "join" not in rig.sent
    gate.set()
    assert rig.end(task_id)["result"] == {"after": {}, "join": {}}
    assert set(rig.counts.values()) == {1}


def test_a_line_longer_than_one_celery_chain_runs_in_order(rig):
    line = [step(f"s{n}", f"s{n - 1}", inputs={"n": f"steps.s{n - 1}.n + 1"}) for n in range(1, 30)]
    assert rig.run(step("s0", params={"n": 0}), *line)["result"] == {"n": 29}


def test_a_failure_skips_its_dependents_and_other_branches_finish(rig):
    rig.script(bad=REFUSES, good=Answer("kept", after_s=0.2))
    task = rig.run(step("bad"), step("b", "bad"), step("c", "b", "good"), step("good"), step("d", "good"))
    assert list(statuses(task).values()) == ["FAILED", "SKIPPED", "SKIPPED", "SUCCEEDED", "SUCCEEDED"]
    assert (task["status"], task["error"]["code"], task["steps"]["good"]["result"]) == (
        "FAILED",
        "agent_failed",
        "kept",
    )
    assert task["error"]["message"].startswith("step bad: ")
    assert task["warnings"] == ["step b was skipped: bad gave no result", "step c was skipped: b gave no result"]


def test_dependents_of_an_optional_step_run_with_null(rig):
    rig.script(a=REFUSES)
    task = rig.run(step("a", optional=True), step("b", "a", inputs={"a": "steps.a"}))
    assert (task["status"], task["result"], rig.main.calls[-1]["context"]["upstream"]) == (
        "SUCCEEDED",
        *[{"a": None}] * 2,
    )
    assert "step a failed, and was tolerated" in task["warnings"][0]


def test_nothing_ships_after_a_skipped_payment(rig):
    task = rig.run(step("pay", when="params.due > 0", optional=True), step("ship", "pay"), params={"due": 0})
    assert (task["status"], statuses(task), rig.sent) == ("SUCCEEDED", {"pay": "SKIPPED", "ship": "SKIPPED"}, {})
    assert len(task["warnings"]) == 2


@pytest.mark.parametrize("value", [None, False, [], {"price": 0}])
def test_otherwise_lets_dependents_run(rig, value):
    task = rig.run(step("a", when="false", otherwise=value), step("b", "a", inputs={"a": "steps.a"}))
    assert (task["result"], task["warnings"]) == ({"a": value}, ["step a was skipped: its `when` is false"])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"when": "params.absent > 1"}, "there is no params.absent"),
        ({"when": "params.n", "otherwise": 1}, "neither true nor false"),
        ({"inputs": {"x": "params.n / 0"}}, "divide by zero"),
        ({"inputs": {"x": "size(params.many.filter(n, n > 0))"}}, "over 2,000"),
        ({"for_each": "params.n"}, "does not give a list"),
        ({"require": "result.absent"}, "there is no result.absent"),
        ({"require": "result.many.all(n, n > 0)"}, "10,000 turns"),
    ],
)
def test_an_expression_that_fails_fails_its_step(rig, fields, cause):
    task = rig.run(step("a"), step("b", "a", **fields), step("c", "b"), params={"n": 1, "many": [1] * 10_000})
    assert (statuses(task)["b"], statuses(task)["c"], task["error"]["code"]) == (
        "FAILED",
        "SKIPPED",
        "expression_failed",
    )
    assert cause in task["error"]["message"]


def test_an_unmet_requirement_asks_no_other_agent(rig):
    task = rig.run(step("a", capability="shared", require="result.price < 1000"), params={"price": 1000.5})
    assert (task["error"]["code"], len(rig.main.calls), rig.spare.calls) == ("require_failed", 1, [])
    assert '{"price":1000.5}' in task["error"]["message"]


def test_a_step_is_routed_when_it_is_ready_and_keeps_its_definition(rig):
    rig.script(a=held_until(gate := threading.Event()))
    rig.stack.apply(workflows={"w": {"steps": [step("a"), step("b", "a", capability="shared", params={"v": 1})]}})
    task_id = rig.submit(workflow="w")
    rig.stack.apply(workflows={"w": {"steps": [step("new")]}}, routes=[{"capability": "shared", "targets": ["spare"]}])
    gate.set()
    assert ((task := rig.end(task_id))["result"], task["agent_id"]) == ({"v": 1}, "spare")
    assert list(rig.run(workflow="w")["steps"]) == ["new"]


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ([step("ok"), step("a", "b"), step("b", "a")], "invalid_workflow"),
        ([step("ok"), step("a", "ok", capability="nobody")], "capability_not_found"),
        ([step(f"s{n}") for n in range(1001)], "too_large"),
    ],
)
def test_a_bad_graph_is_refused_before_anything_runs(rig, steps, code):
    before = list(open_ledger().search.all(Filter()))
    with pytest.raises(ReachError, match=code):
        rig.submit(*steps)
    assert list(open_ledger().search.all(Filter())) == before


# Chains


def chain(rig, *hops, **params):
    rig.stack.apply(workflows={"w": {"chain": list(hops)}})
    return rig.run(workflow="w", params=params)


def test_on_success_gives_the_order_in_any_letter_case(rig):
    chain(rig, step("a", on_success="C"), step("b", on_success="complete"), step("c"), step("d", on_success="B"))
    assert list(rig.sent) == ["a", "c", "d", "b"]


def test_a_hop_inherits_all_that_the_one_before_had_and_is_sent_what_it_declares(rig):
    rig.script(a={"city": "Rome", "risk": "low"}, c="not an object")
    hops = [
        step("a"),
        step("b", capability="city"),
        step("skip", when="false", otherwise={"n": 2}),
        step("c"),
        step("d"),
    ]
    chain(rig, *hops, step("own", params={"n": 2.0}), step("last"), city="Oslo", n=1)
    assert rig.sent["b"] == {"city": "Rome"}
    assert rig.sent["c"] == rig.sent["d"] == {"city": "Rome", "n": 2, "risk": "low"}
    assert json.dumps(rig.sent["last"]) == '{"n": 2.0}'


@pytest.mark.parametrize(
    ("answer", "condition", "calls"),
    [
        (STUMBLES, "FAILED_RETRYABLE", 1),
        (REFUSES, "failed_final", 1),
        (STUMBLES, None, 1),
        (STUMBLES, "FAILED_FINAL", 2),
    ],
)
def test_a_matching_rule_takes_the_place_of_retries(rig, answer, condition, calls):
    rig.script(a=answer)
    task = rig.run(step("a", capability="shared", on_fail=[{"fallback_agent": "spare", "condition": condition}]))
    assert (task["agent_id"], task["status"], len(rig.main.calls)) == ("spare", "SUCCEEDED", calls)


def test_a_rule_is_used_once_and_never_leaves_a_route(rig):
    rig.script(a=STUMBLES)
    rig.spare.answers(STUMBLES)
    hop = step("a", capability="shared", on_fail=[{"fallback_agent": "spare"}])
    assert (chain(rig, hop)["status"], len(rig.main.calls), len(rig.spare.calls)) == ("FAILED", 1, 2)
    rig.stack.apply(routes=[{"capability": "shared", "targets": ["main"]}])
    assert (chain(rig, hop)["status"], len(rig.main.calls), len(rig.spare.calls)) == ("FAILED", 3, 2)


# for_each


def each(name="each", *depends_on, **fields):
    return step(name, *depends_on, for_each="params.ns", inputs={"n": "item"}, **fields)


def test_items_run_at_once_keep_their_order_and_have_their_own_keys(rig):
    together = threading.Barrier(4, timeout=30)
    rig.script(each=lambda call: (together.wait(), Answer(n := call["params"]["n"], after_s=n / 50))[1])
    assert rig.run(each(), params={"ns": [3, 1, 1, 0]})["result"] == [3, 1, 1, 0]
    assert len({call["idempotency_key"] for call in rig.main.calls}) == 4


def test_no_items_give_an_empty_list(rig):
    assert rig.run(each(), step("b", "each", inputs={"all": "steps.each"}), params={"ns": []})["result"] == {"all": []}


def test_an_item_with_no_inputs_is_sent_as_item_and_sees_its_steps_upstream(rig):
    rig.script(a="first")
    task = rig.run(step("a"), step("b", "a", for_each="params.ns"), params={"ns": [None, [1]], "sku": "x"})
    assert task["result"] == [{"sku": "x", "item": None}, {"sku": "x", "item": [1]}]
    assert rig.main.calls[-1]["context"]["upstream"] == {"a": "first"}


@pytest.mark.parametrize(("least", "status"), [(2, "SUCCEEDED"), (3, "FAILED"), (None, "FAILED")])
def test_min_success_and_a_failed_items_place(rig, least, status):
    rig.script(each=lambda call: call["params"]["n"] or REFUSES)
    task = rig.run(each(min_success=least), params={"ns": [1, 0, 2]})
    assert (task["status"], task["steps"]["each"]["result"]) == (status, [1, None, 2])
    assert task["steps"]["each"]["progress"] == {"total": 3, "finished": 3, "succeeded": 2, "failed": 1}
    assert "each[1]" in (task["error"]["message"] if task["error"] else task["warnings"][0])


def test_dependents_of_an_optional_fan_out_that_fell_short_see_null(rig):
    rig.script(each=lambda call: call["params"]["n"] or REFUSES)
    task = rig.run(each(optional=True), step("b", "each", inputs={"all": "steps.each"}), params={"ns": [1, 0]})
    assert task["result"] == {"all": None}


def test_require_judges_each_item(rig):
    task = rig.run(each(require="result.n == item && item > 0", min_success=1), params={"ns": [0, 1]})
    assert task["result"] == [None, {"n": 1}]


def test_too_few_items_for_min_success_start_none(rig):
    task = rig.run(step("a"), each("each", "a", min_success=3), params={"ns": [1, 2]})
    assert (task["error"]["message"], list(rig.sent)) == (
        "step each: for_each gives 2 items, and 3 must succeed",
        ["a"],
    )


def test_too_many_items_start_none(rig):
    task = rig.run(step("a"), each("each", "a"), params={"ns": [0] * 10_001})
    assert (task["error"]["code"], list(rig.sent)) == ("too_large", ["a"])
    assert "REACH_MAX_ITEMS" in task["error"]["message"]


# Nested workflows

DOUBLE = {"steps": [step("a", inputs={"n": "params.n * 2"}), step("b", "a", inputs={"n": "steps.a.n + 1"})]}


def test_a_nested_workflow_has_its_own_params_and_step_ids(rig):
    rig.stack.apply(workflows={"double": DOUBLE, "both": {"steps": [step("x", workflow="double"), step("y")]}})
    task = rig.run(
        step("a", params={"n": 5}),
        step("in", "a", workflow="both", inputs={"n": "steps.a.n"}),
        each("all", workflow="double"),
        params={"ns": [1, 2]},
    )
    assert task["result"] == {"in": {"x": {"n": 11}, "y": {"n": 5}}, "all": [{"n": 3}, {"n": 5}]}
    assert set(rig.sent) == {"a", "in/x/a", "in/x/b", "in/y", "all[0]/a", "all[0]/b", "all[1]/a", "all[1]/b"}


def test_the_steps_that_fan_outs_make_have_one_limit_for_the_task(rig):
    rig.stack.apply(workflows={"wide": {"steps": [step(f"s{n}") for n in range(101)]}})
    with pytest.raises(ReachError, match=r"too_large.*100,000 steps \(REACH_MAX_FAN_OUT_STEPS\)"):
        rig.submit(each(workflow="wide"), params={"ns": [0] * 1000})
    with pytest.raises(ReachError, match=r"step two: .*REACH_MAX_FAN_OUT_STEPS"):
        rig.submit(each("one", workflow="wide"), each("two", workflow="wide"), params={"ns": [0] * 500})
    later = each("later", "first", workflow="wide")
    task = rig.run(step("first", for_each=str([0] * 20)), later, params={"ns": [0] * 990})
    assert (statuses(task), task["error"]["code"]) == ({"first": "SUCCEEDED", "later": "FAILED"}, "too_large")


@pytest.mark.parametrize(
    ("ns", "fields", "ends"),
    [
        ([0, 1], {}, ["SUCCEEDED", "SUCCEEDED"]),
        ([0, 0], {}, ["SKIPPED", "SKIPPED"]),
        ([0, 1], {"min_success": 2}, ["FAILED", "SKIPPED"]),
    ],
)
def test_a_skipped_item_is_no_success(rig, ns, fields, ends):
    rig.stack.apply(workflows={"payment": {"steps": [step("pay", when="params.n > 0")]}})
    task = rig.run(each(workflow="payment", **fields), step("ship", "each"), params={"ns": ns})
    assert list(statuses(task).values()) == ends


def test_a_failure_inside_fails_the_step_that_runs_the_workflow(rig):
    rig.stack.apply(workflows={"double": DOUBLE})
    rig.script(**{"in/a": REFUSES})
    task = rig.run(step("in", workflow="double"), step("after", "in"), params={"n": 1})
    assert (statuses(task), list(rig.sent)) == ({"in": "FAILED", "after": "SKIPPED"}, ["in/a"])
    assert "in/a: attempt 1 at main" in task["error"]["message"]


def test_nothing_ships_after_a_payment_that_is_skipped_inside_a_nested_workflow(rig):
    payment = [step("check"), step("pay", "check", when="params.due")]
    rig.stack.apply(workflows={"payment": {"steps": payment}, "either": {"steps": [*payment, step("note")]}})
    task = rig.run(
        step("in", workflow="payment"), step("ship", "in"), step("or", workflow="either"), params={"due": False}
    )
    assert statuses(task) == {"in": "SKIPPED", "ship": "SKIPPED", "or": "SUCCEEDED"}
    assert "step in/pay was skipped: its `when` is false" in task["warnings"]
