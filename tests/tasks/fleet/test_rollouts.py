"""Rollouts and adaptive routes on real workers. Each test has a capability of its own, and they share two agents."""

import threading

import httpx
import pytest

from reach import ReachError, submit_task
from reach.testing import Answer, Stack, eventually
from reach_routing.rollouts.rollouts import Proposal
from reach_tasks.fleet import changing, pausing, rolling_out
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import feedback, reading

NAMES = "good hidden disliked outage flow adaptive unrouted aborted overruled refused late copied held sticky".split()
rolled_back = threading.Event()
FILE = {
    "retry_policy": {"max_retries": 0},
    "circuit_breaker": {"failure_threshold": 10_000},
    "routes": [
        {"capability": "hidden", "when": "params.n == -1", "targets": {"v1": 1}},
        {"capability": "adaptive", "targets": {"v1": 50, "v2": 50}, "fallback": ["v1"], "adaptive": True},
        *(
            {"capability": name, "targets": {"v1": 100}, "fallback": ["v1"] if name == "hidden" else []}
            for name in NAMES
            if name not in ("adaptive", "unrouted")
        ),
    ],
}


def version(name):
    def answer(call):
        broken = call["intent"] in ("hidden", "adaptive") and name == "v2" and call["params"]["n"] % 2
        if call["intent"] == "late" and name == "v2":
            return rolled_back.wait(60) and Answer(status=500)
        if call["intent"] == "refused" and name == "v2":
            return Answer(status=500 if call["params"]["n"] % 2 else 422)
        return Answer(status=500) if broken or call["params"].get("outage") else name

    return answer


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("rollouts")) as stack:
        for name in ("v1", "v2"):
            stack.agent(name, NAMES, version(name))
        stack.start(**FILE)
        yield stack


def start(capability, **options):
    return rolling_out.start(
        open_ledger(), Proposal(capability=capability, candidate="v2", **{"steps": [50, 100]} | options), "test"
    )


def traffic(capability, count=40, **params):
    sent = [submit_task.delay(capability, {"n": n, **params}) for n in range(count)]
    return [each.get(timeout=60, propagate=False) for each in sent]


def served_by(capability):
    return {task["agent_id"] for task in traffic(capability)}


def until_decided(capability, send=traffic):
    def decided():
        send(capability)
        report = rolling_out.status(open_ledger(), capability)
        return report["state"] != "running" and report

    return eventually(decided, 120)


def test_a_good_candidate_is_promoted_and_only_a_file_that_has_caught_up_goes_back(stack, cli):
    cli("rollout", "start", "GOOD", "--candidate", "v2", "--steps", "25%, 100", "--window", 10)
    stack.apply(**FILE)
    assert rolling_out.status(open_ledger(), "good")["state"] == "running"
    assert until_decided("good")["state"] == "promoted"
    assert "promoted" in cli("rollout", "status", "good").stdout
    assert [row["author"] for row in open_ledger().fleet.revisions()[:2]] == ["rollout", "rollout"]
    stack.apply(**FILE)
    assert served_by("good") == {"v2"}
    routes = [route | {"targets": {"v2": 100}} if route["capability"] == "good" else route for route in FILE["routes"]]
    stack.apply(routes=routes)
    stack.apply(**FILE)
    assert served_by("good") == {"v1"}


def test_failures_that_a_fallback_hides_still_count(stack):
    start("hidden")
    tasks = []
    report = until_decided("hidden", lambda name: tasks.extend(traffic(name)))
    assert {task["status"] for task in tasks} == {"SUCCEEDED"}
    assert (report["state"], report["evidence"]["incumbent"]["error"]) == ("rolled_back", 0)
    assert "failed more often" in report["reason"]
    assert open_ledger().fleet.fresh().fleet.routes[0].written() == FILE["routes"][0]
    assert served_by("hidden") == {"v1"}


def test_a_candidate_whose_breaker_opens_is_rolled_back_without_waiting_for_probes(stack):
    policies = {"circuit_breaker": {"failure_threshold": 5}, "retry_policy": {"max_retries": 2, "backoff_base_ms": 1}}
    broken = stack.agent("broken", "steady", Answer(status=500), **policies)
    stack.agent("v0", "steady")
    stack.apply(**FILE)
    stack.workers("v0", "broken")
    rolling_out.start(open_ledger(), Proposal(capability="steady", candidate="broken", steps=[99, 100]), "test")
    report = until_decided("steady", lambda name: traffic(name, 1))
    assert (report["state"], "breaker" in report["reason"], len(broken.calls)) == ("rolled_back", True, 5)


def test_worse_answers_are_caught_by_feedback_which_counts_once(stack, cli):
    start("disliked")

    def complain(name):
        for task in traffic(name):
            if task["agent_id"] == "v2":
                feedback.rate(open_ledger(), task["task_id"], "bad")

    assert "bad feedback" in until_decided("disliked", complain)["reason"]
    [task] = traffic("disliked", 1)
    assert cli.json("feedback", task["task_id"], "good")["counted"]
    assert feedback.rate(open_ledger(), task["task_id"], "bad") == {
        "task_id": task["task_id"],
        "rating": "good",
        "counted": False,
    }


def test_an_outage_of_both_blames_neither(stack):
    start("outage")
    traffic("outage")
    assert {task["status"] for task in traffic("outage", 100, outage=True)} == {"FAILED"}

    def judged_past_it():
        """Attempts are compared in groups, which only more traffic fills."""
        traffic("outage")
        report = rolling_out.status(open_ledger(), "outage")
        return (report["compared"] > 140 or report["state"] != "running") and report

    report = eventually(judged_past_it, 120)
    assert report["state"] == "running"
    assert report["evidence"]["candidate"]["error"] > 20


def test_it_is_on_hold_while_the_incumbent_is_down_and_says_so(stack):
    start("held", window=5)
    pausing.set_paused(open_ledger(), "v1", True)
    try:
        tasks, report = traffic("held", 20), rolling_out.status(open_ledger(), "held")
    finally:
        pausing.set_paused(open_ledger(), "v1", False)
    events = [event for task in tasks for event in reading.events(open_ledger(), task["task_id"])]
    assert [event["lost"] for event in events if event["type"] == "routed"] == [{"v1": "it is paused"}] * 20
    assert (report["state"], report["evidence"]["candidate"]["attempts"]) == ("running", 0)
    assert "on hold" in report["reason"] and "v1: it is paused" in report["reason"]
    assert until_decided("held")["state"] == "promoted"


def test_a_session_stays_on_its_side_in_every_task_and_step(stack):
    start("sticky")
    steps = [{"id": "each", "capability": "sticky", "for_each": "[1, 2, 3]"}]

    def sides(session):
        alone = submit_task.delay("sticky", session_id=session).get(timeout=60)["result"]
        return "".join({alone, *submit_task.delay(steps=steps, session_id=session).get(timeout=60)["result"]})

    assert {sides(f"session {n}") for n in range(8)} == {"v1", "v2"}


def test_a_rollout_judges_the_steps_of_a_workflow(stack):
    start("flow", window=10)
    each = {"id": "each", "capability": "flow", "for_each": "params.ns", "inputs": {"n": "item"}}
    run = lambda _: submit_task.delay(steps=[each], params={"ns": list(range(40))}).get(timeout=60)  # noqa: E731
    assert until_decided("flow", run)["state"] == "promoted"


def test_incumbents_take_the_candidates_failures_but_not_its_refusals(stack):
    start("refused", steps=[99, 100])
    tasks = traffic("refused", 6)
    assert [task["result"] for task in tasks[1::2]] == ["v1"] * 3
    assert "FAILED" in [task["status"] for task in tasks[::2]]


def test_an_attempt_that_fails_after_the_rollback_still_goes_to_the_incumbents(stack):
    start("late", steps=[99.999, 100])
    task = submit_task.delay("late", {"n": 0})
    eventually(lambda: any(call["intent"] == "late" for call in stack.fakes["v2"].calls))
    rolling_out.abort(open_ledger(), "late", "ada")
    rolled_back.set()
    assert task.get(timeout=60)["result"] == "v1"


def test_with_no_route_it_makes_one_that_a_file_without_it_leaves_alone(stack):
    start("unrouted")
    rolling_out.abort(open_ledger(), "unrouted", "ada")
    stack.apply(**FILE)
    assert served_by("unrouted") == {"v1"}


def test_a_file_copied_from_one_stage_does_not_undo_what_follows(stack):
    start("copied")
    copy = {"routes": changing.export(open_ledger())["routes"]}
    stack.apply(**copy)
    assert rolling_out.abort(open_ledger(), "copied", "ada")["reason"] == "ada aborted it"
    stack.apply(**copy)
    assert served_by("copied") == {"v1"}


def test_changing_the_targets_by_hand_ends_it(stack):
    start("overruled")
    exported = changing.export(open_ledger())
    next(route for route in exported["routes"] if route["capability"] == "overruled")["targets"] = {"v2": 1}
    changing.apply(open_ledger(), changing.FleetFile.read(exported), "ada")
    assert rolling_out.status(open_ledger(), "overruled")["reason"] == "ada changed its route"
    assert served_by("overruled") == {"v2"}


def test_an_adaptive_route_leaves_an_agent_that_fails(stack):
    def first_tried_v2():
        return sum(
            task["steps"]["main"]["attempts"] > 1 or task["agent_id"] == "v2" for task in traffic("adaptive", 100)
        )

    assert first_tried_v2() > 25
    assert eventually(lambda: first_tried_v2() < 18, 120)


def test_bad_requests_change_nothing_and_the_gateway_does_it_all_too(stack, cli):
    stack.agent("other", "elsewhere")
    stack.apply(**FILE)
    stack.gateway()
    admin = httpx.Client(
        base_url=stack.gateway_url, headers={"Authorization": f"Bearer {stack.admin_token}"}, timeout=30
    )
    proposal = {"capability": "aborted", "candidate": "v2"}
    assert admin.post("/v1/rollouts", json=proposal).json()["share"] == 5
    mine = lambda: [row for row in open_ledger().fleet.revisions() if row["author"] != "rollout"]  # noqa: E731
    before = mine()
    for change, cause in [
        ({}, "being rolled out"),
        ({"candidate": "v3"}, "no agent 'v3'"),
        ({"candidate": "other"}, "does not offer"),
        ({"capability": "elsewhere", "candidate": "other"}, "nothing to compare"),
        ({"steps": [50, 25, 100]}, "rise to 100"),
        ({"steps": [5, 50]}, "rise to 100"),
        ({"window": 0}, "window"),
    ]:
        reply = admin.post("/v1/rollouts", json=proposal | change)
        assert reply.is_client_error and cause in reply.text
    assert "rise to 100" in cli("rollout", "start", "good", "--candidate", "v2", "--steps", "0,100", status=2).stderr
    assert mine() == before
    assert admin.post("/v1/rollouts/aborted/abort").json()["reason"] == "admin aborted it"
    with pytest.raises(ReachError, match="already ended"):
        rolling_out.abort(open_ledger(), "aborted", "test")

    [task] = traffic("aborted", 1)
    for role, status in [("producer", 404), ("operator", 403)]:
        token = admin.post("/v1/tokens", json={"name": role, "role": role}).json()["token"]
        headers = {"Authorization": f"Bearer {token}"}
        rate = lambda task_id: admin.post(f"/v1/tasks/{task_id}/feedback", json={"rating": "bad"}, headers=headers)  # noqa: B023, E731
        own = admin.post("/v1/tasks?wait=30", json={"capability": "aborted", "params": {}}, headers=headers).json()
        assert (rate(task["task_id"]).status_code, rate(own["task_id"]).json()["counted"]) == (status, True)
