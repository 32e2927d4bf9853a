"""Whether a schedule could ever fire, and its task be accepted."""

from zoneinfo import ZoneInfo, available_timezones

from reach_routing.common.errors import Absent, Mistake, ReachError, suggest
from reach_routing.common.limits import Limits
from reach_routing.common.payload import encode
from reach_routing.model.catalog import Catalog
from reach_routing.model.schedules import Schedule

_SHORTEST_MS = 100


def check_schedule(schedule: Schedule, catalog: Catalog, limits: Limits, *, is_written_now: bool) -> None:
    """Like a workflow, a stored schedule may outlive a provider. It may not outlive its workflow."""
    if schedule.workflow and schedule.workflow not in (workflows := catalog.fleet.workflows):
        hint = (
            suggest(schedule.workflow, workflows)
            if is_written_now
            else "; this stored schedule runs it, so change that too"
        )
        raise Mistake(("workflow",), f"there is no workflow {schedule.workflow}{hint}")
    if is_written_now:
        _check_timing(schedule)
        _check_work(schedule, catalog, limits)


def _check_timing(schedule: Schedule) -> None:
    from cronsim import CronSimError

    if schedule.every_ms and schedule.every_ms < _SHORTEST_MS:
        raise Mistake(("every_ms",), f"should be at least {_SHORTEST_MS}; it is in milliseconds")
    try:
        ZoneInfo(schedule.timezone)
    except (KeyError, ValueError, OSError):
        hint = suggest(schedule.timezone, available_timezones())
        raise Mistake(("timezone",), f"unknown time zone {schedule.timezone[:100]!r}{hint}") from None
    try:
        cause = None if schedule.next_at(0) else "it never comes"
    except CronSimError as error:
        cause = str(error).lower()
    if cause:
        form = 'write "MINUTE HOUR DAY MONTH WEEKDAY", such as "0 2 * * *"'
        raise Mistake(("cron",), f"{schedule.cron!r} is not a cron line: {cause}; {form}")


def _check_work(schedule: Schedule, catalog: Catalog, limits: Limits) -> None:
    try:
        capability = schedule.capability and catalog.exactly(schedule.capability)
    except ReachError as error:
        raise Absent(("capability",), error.message) from None
    for field in ("params", "metadata"):
        try:
            encode(getattr(schedule, field), field, limits)
        except ReachError as error:
            raise Mistake((field,), error.message) from None
    objections = [
        offer.input_schema and offer.input_schema.objection(schedule.params, "params")
        for offer in catalog.offers.get(capability or "", {}).values()
    ]
    if objections and all(objections):
        raise Mistake(("params",), f"{capability} refuses {objections[0]}")
