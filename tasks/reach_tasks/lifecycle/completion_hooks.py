"""What follows a task's end or a handover: a webhook, an envelope response, the next link of a producer's own chain.

The ledger keeps each hook due until it is done or stored as a system task, so none is lost to a crash.
"""

import json
from collections.abc import Callable

from reach_routing.common.errors import ignoring
from reach_routing.common.payload import Object
from reach_routing.model.cards import CONTROL
from reach_routing.model.catalog import Resolved
from reach_routing.model.plans import Plan
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger, keys
from reach_tasks.lifecycle import envelopes, handovers, reading
from reach_tasks.lifecycle.submit import submit
from reach_tasks.lifecycle.task_record import Origin

CarryOn = Callable[[str, Object], None]
"""Goes on with a producer's own Celery canvas, given that canvas and the task's document."""


def after_task(ledger: Ledger, task_id: str, carry_on: CarryOn) -> None:
    if not (loan := ledger.tasks.begin_completion(task_id)):
        return
    task = loan.task
    if task.head.callback_url:
        _webhook(ledger, f"callback:{task_id}:{task.state.round}", {"task_id": task_id}, task.head.trace, task_id)
    for listener in json.loads(loan.listeners or "[]"):
        if "envelope" in listener:
            envelopes.respond(task, listener["envelope"])
        else:
            carry_on(listener["celery"], reading.get_task(ledger, task_id))
    ledger.tasks.end_completion(loan)


def announce_handover(ledger: Ledger, handover_id: str) -> None:
    with ignoring("handover_not_found"):
        task, step = handovers.find(ledger, handover_id)
        if url := ledger.fleet.fresh().fleet.handover.notify_url:
            row = handovers.row(task, step)
            notice = {name: row[name] for name in ("handover_id", "task_id", "step_id", "reason")}
            notice |= {"type": "handover.opened", "trace_id": task.head.trace_id}
            _webhook(ledger, f"handover:{handover_id}", {"url": url, "notice": notice}, task.head.trace)
    ledger.sweeps.done(f"handover|{handover_id}")


def summarize(ledger: Ledger, session: str) -> None:
    """Submits the task that summarizes a session's older turns. If it fails, the next turn submits another."""
    if older := ledger.sessions.read(session).older:
        submit_system_task(ledger, "reach.summary", f"{session} {len(older)} {older[-1]}", {"session": session})
    ledger.sweeps.done(f"summary|{session}")


def _webhook(ledger: Ledger, occasion: str, params: Object, trace: Object, delivers: str | None = None) -> None:
    submit_system_task(ledger, "reach.webhook", occasion, params, trace, delivers)


def submit_system_task(
    ledger: Ledger,
    capability: str,
    occasion: str,
    params: Object,
    head: Object | None = None,
    delivers: str | None = None,
) -> None:
    """Submits a task to the control pool. Its id comes from `occasion`, so a repeat makes no second task."""
    plan = Plan.single(Resolved(capability, CONTROL.agent_id))
    origin = Origin(
        task_id=f"chore-{keys.owned(capability, occasion)}",
        plan=plan,
        is_system=True,
        head=head or {},
        delivers=delivers,
    )
    submit(ledger, Submission(capability=capability, params=params), origin)
