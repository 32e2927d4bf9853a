"""When a schedule is due."""

from datetime import UTC, datetime

import pytest

from reach_routing.model.schedules import Schedule


def ms(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1000)


NIGHTLY = Schedule(cron="30 2 * * *", timezone="Europe/Oslo", capability="x")


@pytest.mark.parametrize(
    ("after", "due"),
    [
        ("2027-03-27 12:00", "2027-03-28 01:30"),  # 02:30 is skipped, so it fires at 03:30
        ("2027-03-28 01:10", "2027-03-28 01:30"),
        ("2027-03-28 01:30", "2027-03-29 00:30"),
        ("2027-10-30 12:00", "2027-10-31 00:30"),  # 02:30 comes twice
        ("2027-10-31 00:30", "2027-11-01 01:30"),
        ("2027-10-31 01:10", "2027-11-01 01:30"),
    ],
)
def test_a_time_that_is_skipped_or_repeated_fires_once(after, due):
    assert NIGHTLY.next_at(ms(after)) == ms(due)


def test_missed_runs_are_passed_over_and_an_interval_keeps_its_beat():
    poll = Schedule(every_ms=1000, capability="x")
    assert poll.next_at(poll.caught_up(250, 9700)) == 10_250
    now = ms("2027-06-10 12:00")
    assert NIGHTLY.next_at(NIGHTLY.caught_up(ms("2027-06-01 12:00"), now)) == ms("2027-06-11 00:30")


def test_a_shorthand():
    assert Schedule(cron="@monthly", capability="x").next_at(ms("2027-06-10 12:00")) == ms("2027-07-01 00:00")


@pytest.mark.parametrize(
    ("cron", "day", "times"),
    [
        ("*/20 2 * * *", "2027-03-28", "01:00 01:20 01:40"),
        ("*/20 2 * * *", "2027-10-31", "00:00 00:20 00:40"),
        ("0 30 2 * * *", "2027-03-28", "01:30"),
        ("0 30 2 * * *", "2027-10-31", "00:30"),
        ("10,50 2,3 * * *", "2027-03-28", "01:10 01:50"),
        ("0 */2 * * *", "2027-10-31", "00:00 03:00"),
        ("30 * * * *", "2027-03-28", "00:30 01:30 02:30"),
        ("30 * * * *", "2027-10-31", "00:30 01:30 02:30"),
    ],
)
def test_a_line_with_hours_fires_each_time_once_and_an_hourly_one_keeps_real_time(cron, day, times):
    schedule, at, fired = Schedule(cron=cron, timezone="Europe/Oslo", capability="x"), ms(day) - 1, []
    while (at := schedule.next_at(at)) <= ms(f"{day} 03:00"):
        fired.append(at)
    assert fired == [ms(f"{day} {each}") for each in times.split()]
