"""Schedules as people write them, and when each is due."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from reach_routing.common.fields import CapabilityName, JsonObject, Model, Name, Positive, Text

_TIMING = {"cron", "timezone", "every_ms", "overlap"}
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Schedule(Model):
    synonyms = {"intent": "capability"}

    cron: Annotated[Text, Field(max_length=1000)] | None = None
    timezone: Text = "UTC"
    every_ms: Positive | None = None
    overlap: Literal["skip", "allow"] = "skip"
    capability: CapabilityName | None = None
    workflow: Name | None = None
    params: JsonObject = {}
    metadata: JsonObject = {}
    priority: Literal["high", "normal", "low"] = "normal"
    deadline_ms: Positive | None = None

    @model_validator(mode="after")
    def _says_when_and_what(self) -> Self:
        if (self.cron is None) == (self.every_ms is None):
            raise ValueError("a schedule needs either cron or every_ms")
        if (self.capability is None) == (self.workflow is None):
            raise ValueError("a schedule needs either a capability or a workflow")
        return self

    @property
    def timing(self) -> str:
        """In words. A schedule starts afresh when this changes."""
        return f"every {self.every_ms} ms" if self.cron is None else f"{' '.join(self.cron.split())} in {self.timezone}"

    @property
    def work(self) -> JsonObject:
        """The submission that each run makes."""
        return self.model_dump(exclude=_TIMING)

    def next_at(self, after: int) -> int | None:
        """Its first time after this one, in milliseconds. None if a cron line has no more."""
        return after + self.every_ms if self.every_ms else _next_of_cron(self.cron or "", self.timezone, after)

    def caught_up(self, after: int, now: int) -> int:
        """A time from which `next_at` passes over every missed run. An interval keeps its phase."""
        return now - (now - after) % self.every_ms if self.every_ms else now


@lru_cache(maxsize=4096)
def _next_of_cron(cron: str, timezone: str, after: int) -> int | None:
    """A line that runs every hour follows real time. Any other names times of day, and each of those fires once."""
    from cronsim import CronSim  # a producer reads the fleet too, and never needs it

    line, zone = _SHORTHANDS.get(cron, cron), ZoneInfo(timezone)
    start = datetime.fromtimestamp(after // 1000, zone)
    times = CronSim(line, start)  # it refuses a bad line
    if line.split()[-4] in ("*", "*/1"):
        return next((int(each.timestamp()) * 1000 for each in times), None)
    # A time that the clocks skip comes late by their jump, so it may still be due once the clocks read later.
    day_before = datetime.fromtimestamp(after // 1000 - 86_400, zone) + timedelta(days=1)
    due = []
    for named in CronSim(line, min(start, day_before).replace(tzinfo=None)):
        if (seconds := int(named.replace(tzinfo=zone).timestamp())) * 1000 > after:
            due.append(seconds * 1000)
            if datetime.fromtimestamp(seconds, zone).replace(tzinfo=None) == named:
                break
    return min(due, default=None)
