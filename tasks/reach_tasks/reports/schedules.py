"""`reach schedules`: when each fires next, and how its last run stands."""

from contextlib import suppress

from reach_routing.common.errors import ArchiveUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.steps import FINAL, Status
from reach_tasks.ledger import Ledger


def schedules(ledger: Ledger) -> list[Object]:
    written, records = ledger.fleet.fresh().fleet.schedules, ledger.schedules.all()
    rows = []
    for name in sorted(written.keys() & records.keys()):
        schedule, state = written[name], records[name].state
        status = _status(ledger, state.last_task_id)
        rows.append(
            {
                "name": name,
                "timing": schedule.timing,
                "runs": schedule.capability or schedule.workflow,
                "next_at": schedule.next_at(state.after),
                "last_task_id": state.last_task_id,
                "last_status": status,
                "skipped": state.skipped,
                "held_up": 0 if status in (None, *FINAL) or schedule.overlap == "allow" else state.held_up,
            }
        )
    return rows


def is_unfinished(ledger: Ledger, task_id: str | None) -> bool:
    return _status(ledger, task_id) not in (None, *FINAL)


def _status(ledger: Ledger, task_id: str | None) -> Status | None:
    with ignoring("task_not_found"), suppress(ArchiveUnavailable):
        return ledger.history.open(task_id).state.status if task_id else None
    return None
