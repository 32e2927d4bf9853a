"""Budgets: what an attempt reserves, and what becomes of that however the attempt ends."""

import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from importlib.resources import files

import pytest

from reach import ReachError
from reach.testing import eventually
from reach_routing.common.errors import ignoring
from reach_routing.model import outcomes
from reach_routing.model.envelope import Event
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.policies import RetryPolicy
from reach_tasks.ledger import keys
from reach_tasks.lifecycle import managing, waking
from reach_tasks.lifecycle.publishing import publish
from reach_tasks.reports import doctor
from reach_tasks.reports import tenants as report


def budget(usd, per="month"):
    return {"t": {"budget": {"usd": usd, "per": per}}}


def costing(agent_id, usd):
    return {"agent_id": agent_id, "max_cost_usd": usd}


def standing(play):
    """In dollars: spent, and reserved."""
    found = play.ledger.tenants.spending(["t"])["t"]
    return found.month / 1e6, found.reserved / 1e6


def report_usage(attempt, **usage):
    attempt.ledger.usage.add(attempt.step.reporter(attempt.task.id), usage)


def pay_for_a_checkpoint(attempt, usd):
    report_usage(attempt, cost_usd=usd)
    attempt.store_checkpoint(f"draft {attempt.step.attempts}", '{"value": 1}', [])


def suspend_and_wake(play, attempt):
    play.finish(
        attempt, outcomes.of_reply({"status": "suspend", "wait": {"id": str(attempt.step.attempts), "signal": "go"}})
    )
    waking.signal(play.ledger, attempt.task.id, "go", None, "test")


def test_what_does_not_fit_waits_for_reservations_and_then_fails(play):
    play.fleet(costing("a", 0.1), tenants=budget(0.3))
    ids = play.submit_many(6, "a", "t")
    running = play.take_all("a")
    assert standing(play) == (0, 0.3) and play.ending(ids[3]) == "WAITING"
    play.finish(running[0])
    running[0] = play.take("a")
    for attempt in running:
        assert not play.take("a")
        play.finish(attempt, cost_usd=0.1)
    assert not play.take("a") and standing(play) == (0.3, 0)
    assert [play.ending(each) for each in ids] == ["SUCCEEDED"] * 4 + ["budget_exceeded"] * 2
    assert "has spent $0.30 of its budget of $0.30 for this month" in play.document(ids[5])["error"]["message"]
    with pytest.raises(ReachError, match="budget_exceeded"):
        play.submit("a", "t")
    assert not play.leftovers()
    play.fleet(tenants=budget(0.4))
    managing.retry(play.ledger, ids[5], "test")
    assert len(play.serve("a", 5)) == 1


def test_a_repeat_of_an_accepted_task_is_not_refused(play):
    play.fleet("a", tenants=budget(1))
    first = play.submit("a", "t", idempotency_key="k")
    play.serve("a", 1, cost_usd=1)
    assert play.submit("a", "t", idempotency_key="k") == first


def test_an_event_of_the_attempt_that_spent_the_budget_is_not_lost(play):
    play.fleet("a", {"agent_id": "reader", "protocol": "envelope", "subscribes": ["news"]}, tenants=budget(1))
    play.submit("a", "t")
    attempt = play.take("a")
    report_usage(attempt, cost_usd=1)
    publish(attempt, Event.of({"name": "news", "payload": {}}))
    assert play.ledger.agents.states(["reader"])["reader"].queued == 1


def test_a_cost_is_learnt_from_attempts_that_start_one_at_a_time(play):
    play.fleet("a", tenants=budget(1))
    play.submit_many(10, "a", "t")
    [first] = play.take_all("a")
    play.finish(first, cost_usd=0.2)
    assert len(play.take_all("a")) == 4 and standing(play) == (0.2, 0.8)


def test_a_learnt_cost_is_at_most_the_whole_budget_and_a_declared_one_is_not(play):
    play.fleet("a", costing("dear", 2))
    play.submit("a")
    play.serve("a", 1, cost_usd=2)
    learnt, declared = play.submit("a", budget_usd=1), play.submit("dear", budget_usd=1)
    pay_for_a_checkpoint(attempt := play.take("a"), 0.5)
    suspend_and_wake(play, attempt)
    play.serve("a", 1, cost_usd=0.5), play.serve("dear", 1)
    assert (play.ending(learnt), play.ending(declared)) == ("SUCCEEDED", "budget_exceeded")
    managing.retry(play.ledger, declared, "test", budget_usd=2)
    play.serve("dear", 1)
    assert play.ending(declared) == "SUCCEEDED"


def test_a_task_that_waits_for_its_budget_holds_up_no_other(play):
    play.fleet(costing("a", 1))
    steps = [{"id": f"s{number}", "capability": "a"} for number in range(20)]
    capped = play.submit(None, steps=steps, budget_usd=2)
    free = play.submit("a")
    assert [each.task.id for each in play.take_all("a")] == [capped, capped, free]


ENDINGS = {
    "lost": (outcomes.lost(), 0.25),
    "timed out": (outcomes.timed_out(1, RetryPolicy()), 0.25),
    "dropped": (outcomes.unreachable("dropped", connected=True), 0.25),
    "cancelled": (None, 0.25),
    "never connected": (outcomes.unreachable("refused", connected=False), 0),
    "failed": (outcomes.of_status(500, b"", RetryPolicy()), 0),
    "throttled": (outcomes.of_status(429, b"", RetryPolicy()), 0),
    "handed over": (outcomes.of_reply({"status": "need_handover"}), 0),
    "suspended": (outcomes.of_reply({"status": "suspend", "wait": {"id": "1", "signal": "go"}}), 0),
    "succeeded": (Outcome(Kind.SUCCESS, result={}), 0),
}


def test_only_an_attempt_with_no_answer_is_charged_its_reservation(play):
    for name, (outcome, charged) in ENDINGS.items():
        for is_deferred in (False, True):
            agent_id = f"{name.replace(' ', '-')}-{is_deferred}".lower()
            play.fleet(costing(agent_id, 0.25), tenants=budget(100))
            task_id, (before, _) = play.submit(agent_id, "t"), standing(play)
            attempt = play.take(agent_id)
            if is_deferred:
                play.finish(attempt, Outcome(Kind.DEFERRED))
            assert standing(play) == (before, 0.25)
            play.finish(attempt, outcome) if outcome else managing.cancel(play.ledger, task_id, "test")
            assert standing(play) == (before + charged, 0), name
            assert play.document(task_id)["usage"]["cost_usd"] == charged


def test_a_step_that_resumes_needs_room_only_for_what_it_has_not_paid_for(play):
    play.fleet(costing("a", 0.25), costing("b", 0.1), tenants=budget(100))
    task_id = play.submit("a", "t", budget_usd=0.25)
    attempt = play.take("a")
    play.call(attempt, "b")
    play.finish(play.take("b"), cost_usd=0.05)
    suspend_and_wake(play, attempt)
    pay_for_a_checkpoint(attempt := play.take("a"), 0.1)
    play.finish(attempt, outcomes.lost())
    pay_for_a_checkpoint(attempt := play.take("a"), 0.1)
    suspend_and_wake(play, attempt)
    play.finish(play.take("a"))
    assert (play.ending(task_id), standing(play)) == ("SUCCEEDED", (0.25, 0)) and not play.leftovers()


def test_a_step_that_pays_again_in_each_attempt_needs_its_whole_reservation(play):
    play.fleet(costing("a", 0.25))
    with_no_checkpoint = play.submit("a", budget_usd=0.4)
    report_usage(attempt := play.take("a"), cost_usd=0.25)
    suspend_and_wake(play, attempt)
    assert not play.take("a") and play.ending(with_no_checkpoint) == "budget_exceeded"
    in_a_loop = play.submit("a", budget_usd=0.6)
    for _ in range(2):
        pay_for_a_checkpoint(attempt := play.take("a"), 0.25)
        suspend_and_wake(play, attempt)
    assert not play.take("a") and play.ending(in_a_loop) == "budget_exceeded"


def test_late_usage_counts_beyond_the_reservation_that_was_charged(play):
    play.fleet(costing("a", 0.25), tenants=budget(100))
    task_id = play.submit("a", "t")
    lost = play.take("a")
    play.finish(lost, outcomes.lost())
    current = play.take("a")
    for attempt, sender in [(lost, "old"), (current, "new"), (lost, "old"), (current, "new")]:
        report_usage(attempt, cost_usd=0.125, input_tokens=1, sender=sender, number=1)
    assert standing(play) == (0.375, 0.125)
    for attempt in (lost, lost, current, current):  # a worker sends its outcome again if Redis does not answer
        play.finish(attempt, cost_usd=0.5, input_tokens=10)
    assert standing(play) == (1.25, 0)
    report_usage(current, cost_usd=1)  # from a thread that its tool has left running
    assert play.document(task_id)["usage"] == {"input_tokens": 22, "output_tokens": 0, "cost_usd": 2.25}


def test_a_nested_call_draws_on_its_callers_and_gives_back_what_it_did_not_use(play):
    play.fleet(costing("a", 1), costing("b", 0.5), costing("c", 0.5), tenants=budget(1))
    top, second = play.submit_many(2, "a", "t")
    [outer] = play.take_all("a")
    play.call(outer, "b")
    middle = play.take("b")
    calls = [play.call(middle, "c") for _ in range(3)]
    inner = play.take_all("c")
    assert len(inner) == 2 and standing(play) == (0, 1) and play.ending(calls[2]) == "WAITING"
    for attempt in inner:
        play.finish(attempt, cost_usd=0.25)
    play.finish(play.take("c"), cost_usd=0.25)
    play.finish(middle)
    assert standing(play) == (0.75, 0.25) and play.ending(second) == "WAITING"
    play.finish(outer)
    assert not play.take("a") and play.ending(second) == "budget_exceeded"
    assert play.document(top)["usage"]["cost_usd"] == 0.75 and not play.leftovers()


def test_nested_calls_never_wait_for_each_others_callers(play):
    play.fleet(costing("a", 0.5), costing("b", 0.75), tenants=budget(1))
    play.submit_many(2, "a", "t")
    one, two = play.take_all("a")
    first = play.call(one, "b")
    assert not play.take("b") and play.ending(first) == "WAITING"
    second = play.call(two, "b")
    assert not play.take("b") and "budget_exceeded" in (play.ending(first), play.ending(second))


def test_a_nested_call_is_under_the_budgets_of_the_tasks_above_it(play):
    play.fleet("a", "b")
    play.submit("a", budget_usd=0.5)
    outer = play.take("a")
    calls = [play.call(outer, "b", budget_usd=10) for _ in range(3)]
    assert len(play.serve("b", 3, slots=3, cost_usd=0.25)) == 2 and play.ending(calls[2]) == "budget_exceeded"
    with pytest.raises(ReachError, match="budget_exceeded"):
        play.ledger.attempts.admit_request(outer.task, outer.step)


def test_tokens_with_no_price_are_reported_under_a_budget(play):
    play.fleet("a", tenants=budget(1))
    ids = [play.submit("a", "other"), play.submit("a", "t")]
    play.serve("a", 2, input_tokens=5, model="home-made")
    assert [len(play.document(each)["warnings"]) for each in ids] == [0, 1]
    assert "home-made" in str(doctor.diagnose(play.ledger))
    play.fleet(prices={"home-made": {"input_usd": 1, "output_usd": 1}})
    assert "home-made" not in str(doctor.diagnose(play.ledger))


def test_a_budget_counts_what_was_spent_before_it_was_set(play):
    play.fleet("a")
    play.submit("a", "t")
    play.serve("a", 1, cost_usd=1)
    play.fleet(tenants={"default": {"budget": {"usd": 1, "per": "day"}}})
    with pytest.raises(ReachError, match="for this day"):
        play.submit("a", "t")
    assert "its tasks are refused" in str(doctor.diagnose(play.ledger))
    [row] = [each for each in report.standings(play.ledger) if each["tenant"] == "t"]
    assert (row["spent_usd"], row["budget_usd"], row["per"]) == (1, 1, "day")
    play.redis.delete(f"{keys.SPENT}day:{(datetime.now(UTC).date() - date(1970, 1, 1)).days}")
    assert play.submit("a", "t")


def test_the_scripts_know_the_calendar(play):
    source = (files("reach_tasks.ledger") / "lua/lib/tenants.lua").read_text()
    function = source[source.index("local function month_of") : source.index("local function period_key")]
    months = play.redis.eval(
        function + "local all = {} for day = 0, 60000 do all[day + 1] = month_of(day) end return all", 0
    )
    days = (date(1970, 1, 1) + timedelta(day) for day in range(60001))
    assert months == [(day.year - 1970) * 12 + day.month - 1 for day in days]


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_events_overshoots_leaks_or_leaves_a_step_waiting(play, seed):
    dice, agents, running, ids = random.Random(seed), ["a", "b", "c"], [], []
    play.fleet(
        costing("a", 0.25) | {"quota": "q", "max_tokens": 10},
        costing("b", 0.5) | {"max_concurrency": 3},
        costing("c", 0.25) | {"quota": "q"},
        tenants={"t": {"budget": {"usd": 3}}, "u": {"max_running": 2, "weight": 2}},
        quotas={"q": {"max_concurrency": 3, "tokens": "100000/m"}},
        retry_policy={"max_retries": 0},
        circuit_breaker={"failure_threshold": 10**6},
    )

    def start():
        found = play.take(dice.choice(agents))
        running.extend([found] if found else [])

    def end(attempt):
        running.remove(attempt)
        cost = 0.25 if attempt.step.agent == "c" else 0  # the others may have lent their reservations
        play.finish(attempt, dice.choice([None, None, outcomes.lost()]), cost_usd=cost, input_tokens=3)

    for _ in range(400):
        roll, attempt = dice.random(), running and dice.choice(running)
        if roll < 0.25:
            options = {"budget_usd": dice.choice([None, None, 0.5]), "priority": dice.choice(["high", "low"])}
            ids += play.submit_many(1, dice.choice(agents), dice.choice("tuvw"), **options)
        elif roll < 0.65:
            start()
        elif roll < 0.85 and attempt:
            end(attempt)
        elif roll < 0.95 and attempt and attempt.step.agent != "c":
            with ignoring("cancelled"):
                ids.append(play.call(attempt, agents[agents.index(attempt.step.agent) + 1]))
        elif ids and isinstance(victim := dice.choice(ids), str):
            with ignoring("task_finished"):
                managing.cancel(play.ledger, victim, "test")
        assert sum(standing(play)) <= 3
    while running:
        end(running[0])

    def is_drained():
        play.sweep()
        while sum(len(play.serve(agent_id, 1000)) for agent_id in agents):
            pass
        return play.ledger.tenants.steps() == ({}, {})

    eventually(is_drained, 10)
    endings = Counter(play.ending(each) for each in ids if isinstance(each, str))
    assert endings.keys() <= {"SUCCEEDED", "cancelled", "budget_exceeded", "worker_lost"} and endings["SUCCEEDED"] > 30
    assert not play.leftovers()


def test_the_doctor_says_when_what_is_left_of_a_budget_is_too_little(play):
    play.fleet(costing("a", 0.45), tenants=budget(1))
    ids = play.submit_many(3, "a", "t")
    for attempt in play.take_all("a"):
        play.finish(attempt, cost_usd=0.45)
    assert not play.take("a") and play.ending(ids[2]) == "budget_exceeded"
    assert "its tasks fail as budget_exceeded" in next(report.findings(play.ledger)).cause
