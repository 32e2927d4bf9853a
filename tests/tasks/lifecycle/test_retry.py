"""`reach retry` runs what failed, and nothing that did not."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reach import Agent, Context, Final, ReachError, get_task, tool
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import decisions, managing, reading
from tests.reach.cli.inline import reach, reach_json
from tests.tasks.lifecycle.rig import HANGS, REFUSES, STUMBLES, statuses, step


def retried(rig, task):
    """The steps that are called again, once the agent is mended."""
    rig.main.answers(lambda call: call["params"]).calls.clear()
    reach("retry", task["task_id"])
    assert rig.end(task["task_id"])["status"] == "SUCCEEDED"
    return sorted(rig.counts.elements())


def test_only_what_failed_or_was_skipped_by_a_failure_runs(rig):
    rig.script(bad=STUMBLES)
    steps = [
        step("a"),
        step("bad", "a"),
        step("no", when="false"),
        step("join", "a", "bad"),
        step("never", "bad", "no"),
    ]
    task = rig.run(*steps)
    key = rig.main.calls[-1]["idempotency_key"]
    assert retried(rig, task) == ["bad", "join"]
    assert (rig.main.calls[0]["idempotency_key"], rig.main.calls[0]["attempt"]) == (key, 3)
    assert (get_task(task["task_id"])["error"], statuses(get_task(task["task_id"]))["never"]) == (None, "SKIPPED")


def test_only_the_failed_items_and_the_failed_part_of_a_nested_workflow_run(rig):
    rig.stack.apply(workflows={"inner": {"chain": [step("x"), step("y"), step("z")]}})
    rig.script(**{"all[1]/y": REFUSES, "items[2]": REFUSES})
    task = rig.run(step("all", workflow="inner", for_each="[1, 2]"), step("items", for_each="[1, 2, 3]"))
    assert retried(rig, task) == ["all[1]/y", "all[1]/z", "items[2]"]
    items = [{"item": n} for n in (1, 2, 3)]
    assert ((task := get_task(task["task_id"]))["result"], task["warnings"]) == ({"all": items[:2], "items": items}, [])


def test_a_tolerated_failure_stays_once_a_dependent_has_used_its_null(rig):
    rig.script(a=REFUSES, bad=REFUSES)
    assert retried(rig, rig.run(step("a", optional=True), step("b", "a"), step("bad", "b"))) == ["bad"]


def test_a_tolerated_failure_runs_again_when_its_null_is_what_failed_a_dependent(rig):
    rig.script(a=REFUSES)
    needs_text = step("b", "a", capability="city", inputs={"city": "steps.a == null ? steps.a : steps.a.city"})
    task = rig.run(step("a", optional=True), needs_text, params={"city": "Oslo"})
    assert task["error"]["code"] == "invalid_params"
    assert retried(rig, task) == ["a", "b"]


def test_it_stays_if_a_step_further_on_has_used_its_null(rig):
    rig.script(a=REFUSES, bad=REFUSES)
    broken = step("b", "a", optional=True, inputs={"n": "steps.a.n"})
    task = rig.run(step("a", optional=True), broken, step("c", "b", inputs={"a": "steps.a"}), step("bad"))
    assert retried(rig, task) == ["bad"]


def test_a_fan_out_that_succeeded_keeps_its_result_with_its_gaps(rig):
    rig.script(**{"a[1]": REFUSES, "bad": REFUSES})
    task = rig.run(step("a", for_each="[0, 1]", min_success=1), step("bad"), step("b", "a", "bad"))
    assert retried(rig, task) == ["b", "bad"]


def test_a_task_that_passed_its_deadline_goes_on_from_where_it_was(rig):
    rig.script(b=HANGS)
    task = rig.run(step("a"), step("b", "a"), step("c", "b"), deadline_ms=3000)
    assert task["error"]["code"] == "deadline_exceeded"
    assert retried(rig, task) == ["b", "c"]
    started = [event for event in reading.events(open_ledger(), task["task_id"]) if event["type"] == "started"]
    assert [event["step_id"] for event in started] == ["a", "b", "b", "c"]


def test_an_approval_is_not_asked_for_twice(rig):
    rig.script(a=REFUSES)
    task_id = rig.submit(step("a", approval=True, params={"n": 1}))
    decisions.resume(open_ledger(), rig.handover()["handover_id"], {"n": 2}, "ann")
    assert (retried(rig, rig.end(task_id)), rig.sent) == (["a"], {"a": {"n": 2}})


def test_only_a_failed_task_is_retried_and_racing_retries_run_it_once(rig):
    assert "SUCCEEDED; only a FAILED task" in reach("retry", rig.run(step("a"))["task_id"], status=1).stderr
    rig.script(b=REFUSES)
    task_id = rig.run(step("b"))["task_id"]
    rig.script()
    with ThreadPoolExecutor(6) as pool:
        tries = [pool.submit(managing.retry, open_ledger(), task_id, "ann") for _ in range(6)]
    assert sum(each.exception() is None for each in tries) == 1
    assert (rig.end(task_id)["status"], rig.counts["b"]) == ("SUCCEEDED", 2)


def test_a_bulk_retry_takes_filters_and_a_dry_run(rig):
    rig.stack.apply(routes=[{"capability": "shared", "targets": ["spare"]}])
    rig.main.answers(REFUSES)
    rig.spare.answers(REFUSES)
    ours, theirs = (rig.run(capability=name)["task_id"] for name in ("do", "shared"))
    rig.script()
    assert {row["task_id"] for row in reach_json("retry", "--failed", "--dry-run", "--since", "2h")} == {ours, theirs}
    assert reach_json("retry", "--failed", "--since", "0s") == []
    assert get_task(ours)["status"] == "FAILED"
    assert reach_json("retry", "--failed", "--agent", "main") == [{"task_id": ours, "steps": ["main"]}]
    assert (rig.end(ours)["status"], get_task(theirs)["status"], len(rig.spare.calls)) == ("SUCCEEDED", "FAILED", 1)


def test_a_bulk_retry_keeps_the_order_of_a_session(rig):
    rig.main.answers(REFUSES)
    ids = [rig.run(capability="do", params={"n": n}, session_id="in order")["task_id"] for n in range(3)]
    rig.script()
    reach_json("retry", "--session", "in order")
    assert {rig.end(each)["status"] for each in ids} == {"SUCCEEDED"}
    assert [call["params"]["n"] for call in rig.main.calls[-3:]] == [0, 1, 2]


class Caller(Agent):
    name = "caller"
    may_call = ["do"]

    @tool
    def insists(self, ctx: Context) -> list:
        return [ctx.call("do", {"n": 1}), ctx.call("do", {"n": 0})]

    @tool
    def copes(self, ctx: Context) -> str:
        try:
            ctx.call("do", {"n": 0, "copes": True})
        except ReachError:
            return "did without"
        raise Final("the call should have failed")


def test_a_call_between_agents_is_retried_with_its_caller_and_never_alone(rig):
    rig.stack.python_agent("tests.tasks.lifecycle.test_retry:Caller", cwd=Path(__file__).parents[3])
    rig.script(main=lambda call: call["params"]["n"] or REFUSES)
    failed, coped = rig.run(capability="insists"), rig.run(capability="copes")
    assert (failed["status"], coped["status"]) == ("FAILED", "SUCCEEDED")
    failed_elsewhere = rig.run(step("coped", capability="copes"), step("other", "coped", when="params.absent"))
    rig.main.answers("mended").calls.clear()
    listed = {row["task_id"] for row in reach_json("retry", "--failed", "--dry-run")}
    assert listed == {failed["task_id"], failed_elsewhere["task_id"]}
    assert [row["task_id"] for row in reach_json("retry", "--failed", "--agent", "main")] == [failed["task_id"]]
    assert ((task := rig.end(failed["task_id"]))["error"], task["result"]) == (None, [1, "mended"])
    assert [call["params"] for call in rig.main.calls] == [{"n": 0}]
