"""Quotas that several agents share."""

import time
from collections import Counter

import pytest

from reach_routing.common.errors import Mistake, ReachError
from reach_routing.fleet.access import Caller, own_card
from reach_routing.model import outcomes
from reach_routing.model.cards import Card
from reach_routing.model.policies import RetryPolicy


def sharing(agent_id, **fields):
    return {"agent_id": agent_id, "quota": "q", **fields}


def test_tokens_are_reserved_and_settled_to_the_usage(play):
    play.fleet(sharing("a", max_tokens=400), sharing("b", max_tokens=400), quotas={"q": {"tokens": "1000/h"}})
    play.submit_many(5, "a"), play.submit_many(5, "b")
    one, two = play.take_all("a") + play.take_all("b")
    play.finish(one, input_tokens=50, output_tokens=50)
    [three] = play.take_all("a") + play.take_all("b")
    play.finish(two, outcomes.lost())
    play.finish(three, input_tokens=101)
    play.sweep()
    assert not play.take("a") and not play.take("b")


def test_a_learnt_reservation_is_capped_and_the_window_slides(play):
    play.fleet(sharing("a"), quotas={"q": {"tokens": "100/s"}})
    play.submit_many(3, "a")
    [first] = play.take_all("a")
    before = time.time()
    play.finish(first, input_tokens=500)
    while not (second := play.take("a")):
        play.sweep()
        assert time.time() < before + 20
    assert time.time() + second.wait_ms / 1000 >= before + 1 and not play.take("a")


def test_agents_take_turns_and_large_steps_are_not_starved(play):
    cards = sharing("a", max_tokens=10), sharing("b", max_tokens=10), sharing("big", max_tokens=100)
    play.fleet(*cards, quotas={"q": {"tokens": "100/h"}})
    for card in cards:
        play.submit_many(60, card["agent_id"])
    running, served = [], Counter()
    for _ in range(70):
        running += play.take_all("a") + play.take_all("b") + play.take_all("big")
        served[running[0].step.agent] += 1
        play.finish(running.pop(0))
    assert min(served[name] for name in ("a", "b", "big")) >= 10


def test_a_nested_call_waits_for_no_attempt_that_waits_on_a_call(play):
    quota = {"max_concurrency": 2, "tokens": "100/h"}
    play.fleet(sharing("a", max_tokens=50), sharing("b", max_tokens=80), quotas={"q": quota})
    play.submit_many(3, "a")
    one, two = play.take_all("a")
    play.call(one, "b")
    assert not play.take("b")
    play.call(two, "b")
    play.sweep()
    [inner] = play.take_all("b")
    assert not play.take("a")
    play.finish(inner, input_tokens=10)
    play.finish(one)
    play.sweep()
    assert play.take("b")


def test_nested_calls_and_another_agents_backlog_take_turns(play):
    play.fleet("boss", sharing("a"), sharing("b"), quotas={"q": {"max_concurrency": 1}})
    play.submit("boss"), play.submit_many(20, "a")
    boss, running, served = play.take("boss"), play.take("a"), []
    for _ in range(20):
        play.call(boss, "b")
    for _ in range(10):
        play.finish(running)
        running = play.take("a") or play.take("b")
        served.append(running.step.agent)
    assert Counter(served) == pytest.approx({"a": 5, "b": 5}, abs=1)


def test_further_requests_count_and_are_told_how_long_to_wait(play):
    play.fleet(sharing("a"), quotas={"q": {"requests": "3/m"}})
    play.submit("a")
    attempt = play.take("a")
    waits = [play.ledger.attempts.admit_request(attempt.task, attempt.step) for _ in range(4)]
    assert waits[:3] == [0, 0, 0] and 30_000 < waits[3] < 61_000
    play.submit("a")
    assert not play.take("a")
    play.finish(attempt)
    with pytest.raises(ReachError, match="cancelled"):
        play.ledger.attempts.admit_request(attempt.task, attempt.step)


def test_a_429_at_one_agent_slows_all_that_share_its_quota(play):
    play.fleet(sharing("a"), sharing("b"), "other", quotas={"q": {"max_concurrency": 1000}})
    play.submit("a")
    play.finish(play.take("a"), outcomes.of_status(429, b"", RetryPolicy()))
    states = play.ledger.agents.states(["a", "b", "other"])
    assert states["a"].pace == states["b"].pace > 0 and states["other"].pace is None
    play.submit_many(200, "b")
    assert play.in_celery("b") < 100


@pytest.mark.parametrize(
    ("card", "quotas", "said"),
    [
        (sharing("a"), {"qq": {"requests": "1/s"}}, "no quota q"),
        (sharing("a", max_tokens=11), {"q": {"tokens": "10/m"}}, "could never start"),
        (sharing("a"), {"q": {"requests": "0.5/s"}}, "whole number"),
        (sharing("a"), {"q": {}}, "at least one"),
    ],
)
def test_apply_refuses(play, card, quotas, said):
    with pytest.raises(Mistake, match=said):
        play.fleet(card, quotas=quotas)


def test_a_quota_is_not_taken_from_under_its_agents(play):
    play.fleet(sharing("a", max_tokens=10), quotas={"q": {"tokens": "10/m"}})
    for quotas in ({}, {"q": {"tokens": "9/m"}}):
        with pytest.raises(Mistake, match="the agent a"):
            play.fleet(quotas=quotas)
    old, agent = play.ledger.fleet.fresh().card("a"), Caller(name="a", role="agent")
    assert own_card(agent, Card.read({"agent_id": "a"}), old).quota == "q"
    with pytest.raises(ReachError, match="only an admin sets quota"):
        own_card(agent, Card.read({"agent_id": "a", "quota": None}), old)
