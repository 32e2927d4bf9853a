"""Tenants take turns at an agent."""

import json
import time
from collections import Counter

import pytest

from reach_routing.model import outcomes
from reach_tasks.ledger import keys
from reach_tasks.lifecycle import managing

LIMITS = {
    "none": {},
    "one at a time": {"max_concurrency": 1},
    "as many as the slots": {"max_concurrency": 8},
    "more than the slots": {"max_concurrency": 50},
    "a quota": {"quota": "q"},
}
QUOTAS = {"q": {"max_concurrency": 5}}


def tenants(attempts):
    return [each.tenant for each in attempts]


def test_a_lone_tenants_backlog_is_in_celerys_queue_before_and_after_a_newcomer(play):
    play.fleet("a")
    ids = play.submit_many(200, "a", "busy", priority="high")
    assert play.in_celery("a") == 200
    late = play.submit("a", "new", priority="low")
    assert play.redis.zcard(keys.QUEUED + "a") == play.ledger.agents.states(["a"])["a"].queued == 201
    assert play.document(late)["status"] == "DISPATCHED"
    served = play.serve("a", 5)
    assert [each.task.id for each in served] == [late, *ids[:4]]
    assert play.in_celery("a") == 196
    assert [each.task.id for each in play.serve("a", 1000, slots=8)] == ids[4:]
    assert not play.leftovers()


@pytest.mark.parametrize("limit", LIMITS)
def test_shares_follow_weights_and_a_newcomer_goes_first(play, limit):
    play.fleet({"agent_id": "a", **LIMITS[limit]}, quotas=QUOTAS, tenants={"gold": {"weight": 2}})
    for tenant in ("first", "gold", "last"):
        play.submit_many(120, "a", tenant)
    play.serve("a", 8, slots=8)
    shares = Counter(tenants(play.serve("a", 160, slots=8)))
    assert shares == pytest.approx({"first": 40, "gold": 80, "last": 40}, abs=3)
    play.submit("a", "new", priority="low")
    assert "new" in tenants(play.serve("a", 8, slots=8))
    play.serve("a", 1000, slots=8)
    assert not play.leftovers()


@pytest.mark.parametrize("limit", ["none", "one at a time"])
def test_priority_orders_a_tenants_own_steps(play, limit):
    play.fleet({"agent_id": "a", **LIMITS[limit]})
    play.submit("a", "one")
    running = play.take("a")
    play.submit_many(2, "a", "one")
    play.submit_many(2, "a", "two")
    sent = {
        tenant: {priority: play.submit("a", tenant, priority=priority) for priority in ("low", "normal", "high")}
        for tenant in ("one", "two")
    }
    play.finish(running)
    order = [each.task.id for each in play.serve("a", 100)]
    for ids in sent.values():
        assert order.index(ids["high"]) < order.index(ids["normal"]) < order.index(ids["low"])


def test_neither_a_trickle_nor_a_stream_of_newcomers_starves_a_backlog(play):
    play.fleet("a")
    play.submit_many(100, "a", "busy")
    for names, least in [(["trickle"] * 40, 18), ([f"new{number}" for number in range(120)], 2)]:
        served = []
        for name in names:
            play.submit("a", name)
            served += play.serve("a", 1)
        assert tenants(served).count("busy") >= least


def test_an_autoscaler_sees_what_more_workers_could_start(play):
    play.fleet({"agent_id": "a", "max_concurrency": 30})
    play.submit("a", "one")
    play.submit_many(100, "a", "two")
    play.serve("a", 50)
    state = play.ledger.agents.states(["a"])["a"]
    assert (state.queued, state.queued - state.held) == (51, pytest.approx(30, abs=1))
    assert play.ledger.tenants.steps() == ({"two": 51}, {})


def test_a_tenants_nested_calls_hold_up_no_other_tenant(play):
    play.fleet("boss", "a")
    play.submit("boss", "busy")
    boss = play.take("boss")
    for _ in range(30):
        play.call(boss, "a")
    play.submit("a", "new")
    assert "new" in tenants(play.serve("a", 2))


@pytest.mark.parametrize("limit", ["none", "one at a time"])
def test_lent_slots_get_nested_calls_whoevers_turn_it_is(play, limit):
    play.fleet({"agent_id": "a", **LIMITS[limit]}, "b")
    play.submit_many(10, "a", "one")
    play.submit_many(10, "a", "two")
    play.call(play.take("a"), "b")
    play.submit("b", "two")
    outer = next(each for each in play.take_all("b") if not each.task.state.caller)
    nested = play.call(outer, "a")
    assert play.take("a", lent=True).task.id == nested
    assert play.take("a", lent=True) is None


def test_a_rescued_step_is_ahead_of_every_tenant(play):
    play.fleet("a")
    for number in range(20):
        play.submit_many(2, "a", f"t{number}")
    lost = play.take("a")
    play.finish(lost, outcomes.lost())
    assert play.take("a").task.id == lost.task.id


def test_a_message_lost_on_its_turn_is_sent_again(play):
    play.fleet("a")
    ids = [*play.submit_many(3, "a", "one"), *play.submit_many(3, "a", "two")]
    lists = keys.queue_lists(keys.queue("a"))
    assert play.redis.lmpop(len(lists), *lists, direction="RIGHT")
    served, ends = [], time.monotonic() + 20
    while len(served) < 6 and time.monotonic() < ends:
        play.sweep()
        served += play.serve("a", 6)
        time.sleep(0.1)
    assert sorted(each.task.id for each in served) == sorted(ids)


def test_cancelled_steps_and_celerys_own_messages_block_nothing(play):
    play.fleet("a")
    foreign = json.dumps({"body": "from celery"})
    play.redis.lpush(keys.queue("a"), foreign)
    ids = [*play.submit_many(5, "a", "one"), *play.submit_many(5, "a", "two")]
    for task_id in ids[:4] + ids[5:9]:
        managing.cancel(play.ledger, task_id, "test")
    assert play.redis.rpop(keys.queue("a")).decode() == foreign
    assert {each.task.id for each in play.serve("a", 10)} == {ids[4], ids[9]}
    assert not play.leftovers()


def test_max_running_counts_over_the_fleet_and_holds_up_nobody_else(play):
    play.fleet("a", "b", "idle", tenants={"default": {"max_running": 3}, "big": {"max_running": 50}})
    for agent_id in ("idle", "a", "b"):
        play.submit_many(10, agent_id, "small")
    running = play.take_all("a") + play.take_all("b")
    assert len(running) == 3
    play.submit_many(10, "a", "big")
    assert tenants(play.take_all("a")) == ["big"] * 10
    play.finish(running.pop())
    assert len(play.take_all("b") + play.take_all("a")) == 1
    play.fleet(tenants={})
    play.sweep()
    assert len(play.take_all("a") + play.take_all("b")) == 16


def test_an_attempt_that_waits_on_a_call_does_not_count_as_running(play):
    play.fleet("a", "b", tenants={"t": {"max_running": 1}})
    play.submit_many(2, "a", "t")
    [outer] = play.take_all("a")
    play.call(outer, "b")
    [inner] = play.take_all("b")
    play.finish(inner)
    assert not play.take("a")
    play.finish(outer)
    assert len(play.serve("a", 5)) == 1 and not play.leftovers()


def test_a_steps_wait_counts_from_when_it_was_held(play):
    play.fleet({"agent_id": "a", "max_concurrency": 1})
    play.submit_many(2, "a")
    first = play.take("a")
    time.sleep(0.2)
    play.finish(first)
    health = play.ledger.agents.states(["a"])["a"]
    assert (health.queued, health.held) == (1, 0) and health.oldest_wait_ms >= 200
    play.finish(play.take("a"))
