"""A small campaign, and proof that its checker sees each kind of fault."""

from dataclasses import replace

import pytest

from tests.chaos import campaign
from tests.chaos.systems import Reach


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return campaign.run(tmp_path_factory.mktemp("campaign"), Reach, seed=7, count=800, most_per_s=35)


def test_nothing_is_lost_under_fire(record):
    assert {("kill", "work"), ("kill", "bank"), ("kill", "redis")} <= {(f.action, f.target) for f in record.faults}
    verdict = record.verdict()
    # How late a result is recorded depends on the machine's load, so only the full campaign judges repeats.
    verdict.violations.pop("repeated with no fault", None)
    assert (verdict.violations, record.unfinished) == ({}, 0)


def later(call):
    return call | {"began": call["began"] + 1000, "ended": call["ended"] + 1000}


@pytest.mark.parametrize(
    ("violation", "step", "plant"),
    [
        ("lost or stuck", "main", lambda call: []),
        ("paid twice", "pay", lambda call: [call, later(call)]),
        ("ran before a dependency", "b", lambda call: [later(call)]),
        ("ran without approval", "send", lambda call: [call | {"began": 0}]),
        ("repeated with no fault", "main", lambda call: [later(call), later(later(call))]),
        ("two results", "c", lambda call: [call | {"saw": {"a": -1}}]),
    ],
)
def test_the_checker_finds_a_planted_fault(record, violation, step, plant):
    job = next(call["job"] for call in record.journal if call["step"] == step)
    journal = [
        planted
        for call in record.journal
        for planted in (plant(call) if (call["job"], call["step"]) == (job, step) else [call])
    ]
    assert job in replace(record, journal=journal).verdict().violations[violation]
