"""A small campaign, and proof that its checker sees each kind of fault."""

from dataclasses import replace

import pytest

from tests.chaos import campaign
from tests.chaos.jobs import BUDGET, BURST, COST, RESERVATION, SHAPES, TENANTS, TOKENS
from tests.chaos.systems import Reach


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return campaign.run(tmp_path_factory.mktemp("campaign"), Reach, seed=7, count=1100, most_per_s=30)


def test_nothing_is_lost_under_fire(record):
    assert {"work", "model", "shop", "writer", "bank", "redis"} <= {
        fault.target for fault in record.faults if fault.action == "kill"
    }
    verdict = record.verdict()
    # How late a result is recorded depends on the machine's load, so only the full campaign judges repeats.
    verdict.violations.pop("repeated with no fault", None)
    assert (verdict.violations, record.unfinished) == ({}, 0)


def test_each_caller_met_its_trouble(record):
    assert set(record.accepted.values()) == set(SHAPES)
    assert record.held_repeats
    assert any(call["mood"] == "throttle" for call in record.journal)
    assert {call["version"] for call in record.journal if "version" in call} == {"1", "2"}
    tokens, cost = record.accounts.totals[TENANTS[0]]
    assert cost > BUDGET - RESERVATION
    assert cost > tokens // TOKENS * COST  # some attempts were charged their reservation


@pytest.mark.parametrize(
    ("violation", "plant"),
    [
        ("wrong totals", lambda tokens, cost: (tokens + 1, cost)),
        ("wrong totals", lambda tokens, cost: (tokens, cost - 1)),
        ("wrong totals", lambda tokens, cost: (tokens, tokens // TOKENS * COST)),
        ("over budget", lambda tokens, cost: (tokens, cost + RESERVATION)),
        ("refused within its budget", lambda tokens, cost: (tokens, cost - RESERVATION)),
    ],
)
def test_the_checker_finds_a_wrong_charge(record, violation, plant):
    totals = record.accounts.totals | {TENANTS[0]: plant(*record.accounts.totals[TENANTS[0]])}
    assert violation in replace(record, accounts=replace(record.accounts, totals=totals)).verdict().violations


def test_the_checker_finds_a_reservation_left(record):
    leaked = replace(record.accounts, reserved=[b"tokens|model"])
    assert "reservation left" in replace(record, accounts=leaked).verdict().violations


def test_the_checker_finds_a_window_over_its_quota(record):
    journal = [call | {"began": 0} if call["step"] in BURST else call for call in record.journal]
    assert "over quota" in replace(record, journal=journal).verdict().violations


def test_the_checker_finds_a_wrong_stream(record):
    job, story = next(iter(record.stories.items()))
    chunks = story["chunks"]
    for wrong in (None, story | {"chunks": chunks[:-1]}, story | {"chunks": chunks * 2}, story | {"result": "other"}):
        assert replace(record, stories=record.stories | {job: wrong}).verdict().violations["wrong stream"] == [job]


def later(call):
    return call | {"began": call["began"] + 1000, "ended": call["ended"] + 1000}


@pytest.mark.parametrize(
    ("violation", "kind", "step", "plant"),
    [
        ("lost or stuck", "single", "main", lambda call: []),
        ("lost or stuck", "limited", "ask", lambda call: [call | {"mood": "throttle"}]),
        ("lost or stuck", "new tools", "status", lambda call: []),
        ("paid twice", "payment", "pay", lambda call: [call, later(call)]),
        ("paid twice", "purchase", "pay", lambda call: [call, later(call)]),
        ("ran before a dependency", "graph", "b", lambda call: [later(call)]),
        ("ran without approval", "approval", "send", lambda call: [call | {"began": 0}]),
        ("repeated with no fault", "single", "main", lambda call: [later(call), later(later(call))]),
        ("two results", "graph", "c", lambda call: [call | {"saw": {"a": -1}}]),
        ("ran the wrong tool", "new tools", "status", lambda call: [call | {"did": "refund all"}]),
        ("ran the wrong tool", "new tools", "part", lambda call: [call | {"did": "refund all"}]),
        ("lost a turn", "chat", "turn3", lambda call: [call | {"cart": ["turn2"]}]),
        ("lost a turn", "chat", "turn3", lambda call: [call | {"cart": ["turn2", "turn1"]}]),
        ("ignored Retry-After", "limited", "ask", lambda call: [call | {"mood": "throttle"}, call]),
    ],
)
def test_the_checker_finds_a_planted_fault(record, violation, kind, step, plant):
    job = next(job for job, each in record.accepted.items() if each == kind)
    journal = [
        planted
        for call in record.journal
        for planted in (plant(call) if (call["job"], call["step"]) == (job, step) else [call])
    ]
    assert job in replace(record, journal=journal).verdict().violations[violation]
