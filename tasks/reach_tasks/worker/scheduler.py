"""Firing schedules. Every worker does it, and each run fires once.

The worker that first updates a schedule's record decides the run, and names its task. Any worker may then submit that
task, since an id is stored once. So a kill between the two loses nothing.
"""

from reach_routing.common.errors import ReachError
from reach_routing.model.schedules import Schedule
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger, keys
from reach_tasks.ledger.schedules import StoredSchedule
from reach_tasks.lifecycle.submit import store_refusal, submit
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.reports.schedules import is_unfinished
from reach_tasks.telemetry.logs import frames, log

#: How soon a new schedule is noticed.
_POLL_MS = 1000
#: A run that is still not stored after this long was missed, and gives way to a later one.
_FIRING_MS = 5000


def fire_due(ledger: Ledger) -> float:
    """Gives the seconds until it should be called again."""
    if not (schedules := ledger.fleet.fresh().fleet.schedules):
        return _POLL_MS / 1000
    records, now = ledger.schedules.all(), ledger.server.now_ms()
    pause_ms = _POLL_MS
    for name, schedule in schedules.items():
        if (stored := records.get(name)) and stored.state.timing == schedule.timing:
            try:
                pause_ms = min(pause_ms, _advance(ledger, schedule, stored, now))
            except (KeyError, OSError) as error:  # this machine lacks its time zone, and another may have it
                log.error("a schedule cannot be read here", schedule=name, **frames(error))
    return pause_ms / 1000


def _advance(ledger: Ledger, schedule: Schedule, stored: StoredSchedule, now: int) -> int:
    """Gives the milliseconds until there is more to do."""
    state = stored.state
    wait_ms = _POLL_MS if (due := schedule.next_at(state.after)) is None else due - now
    if state.firing_since and (wait_ms > 0 or now - state.firing_since < _FIRING_MS):
        return _submit(ledger, schedule, stored)
    if wait_ms > 0:
        return wait_ms
    after = schedule.caught_up(state.after, now)
    if schedule.overlap == "skip" and is_unfinished(ledger, state.last_task_id):
        ledger.schedules.update(
            stored, after=after, firing_since=None, skipped=state.skipped + 1, held_up=state.held_up + 1
        )
        return 0
    task_id = f"schedule-{keys.owned(stored.name, str(after))[:24]}"
    decided = ledger.schedules.update(stored, after=after, last_task_id=task_id, firing_since=now, held_up=0)
    return _submit(ledger, schedule, decided) if decided else 0


def _submit(ledger: Ledger, schedule: Schedule, stored: StoredSchedule) -> int:
    origin = Origin(task_id=stored.state.last_task_id)
    try:
        submit(ledger, Submission.of(schedule.work), origin)
    except ReachError as error:
        if error.code in ("overloaded", "store_unavailable"):
            return _POLL_MS
        store_refusal(ledger, error, origin)  # as a failed task, where people look
    ledger.schedules.update(stored, firing_since=None)
    return 0
