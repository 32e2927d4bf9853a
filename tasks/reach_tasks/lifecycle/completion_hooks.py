"""What follows a task's end or a handover: a webhook, an envelope response, the next link of a producer's own chain.

The ledger keeps each as due until it is done or stored as a chore, so none is lost to a crash.
"""

import json

from reach_routing.common.errors import ignoring
from reach_routing.common.payload import Object
from reach_routing.model.cards import CONTROL
from reach_routing.model.catalog import Resolved
from reach_routing.model.plans import Plan
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import keys, registry, store
from reach_tasks.ledger.records import Progress
from reach_tasks.ledger.scripts import Script
from reach_tasks.lifecycle import envelopes, handovers, reading
from reach_tasks.lifecycle.submit import submit
from reach_tasks.lifecycle.task_record import Origin

_begin, _end = Script("begin_follow_up"), Script("end_follow_up")


def after_task(task_id: str) -> None:
    if "head" not in (loan := _begin(task=task_id)):
        return
    task = Progress.opened(task_id, loan).task
    if task.head.callback_url:
        _webhook(f"callback:{task_id}:{task.state.round}", {"task_id": task_id}, task.head.trace, task_id)
    for listener in json.loads(loan.get("listeners", "[]")):
        if "envelope" in listener:
            envelopes.respond(task, listener["envelope"])
        else:
            from reach_tasks.celery_app.user_canvas import carry_on  # Celery is heavy, and most callers never need it

            carry_on(listener["celery"], reading.get_task(task_id))
    _end(task=task_id, ended_at=task.state.ended_at, listeners=loan.get("listeners"))


def announce_handover(handover_id: str) -> None:
    with ignoring("handover_not_found"):
        task, step = handovers.find(handover_id)
        if url := registry.fresh().fleet.handover.notify_url:
            row = handovers.row(task, step)
            notice = {name: row[name] for name in ("handover_id", "task_id", "step_id", "reason")}
            notice |= {"type": "handover.opened", "trace_id": task.head.trace_id}
            _webhook(f"handover:{handover_id}", {"url": url, "notice": notice}, task.head.trace)
    store.exchange(("ZREM", keys.DUE, f"handover|{handover_id}"))


def summarize(session: str) -> None:
    """A summary that failed is tried again with the next turn."""
    [text] = store.exchange(("GET", keys.SESSION + session))
    if older := json.loads(text or "{}").get("older"):
        chore("reach.summary", f"{session} {len(older)} {older[-1]}", {"session": session})
    store.exchange(("ZREM", keys.DUE, f"summary|{session}"))


def _webhook(occasion: str, params: Object, trace: Object, delivers: str | None = None) -> None:
    chore("reach.webhook", occasion, params, trace, delivers)


def chore(
    capability: str, occasion: str, params: Object, head: Object | None = None, delivers: str | None = None
) -> None:
    """A task for the control pool. The same occasion gives the same task."""
    plan = Plan.single(Resolved(capability, CONTROL.agent_id))
    origin = Origin(
        task_id=f"chore-{keys.owned(capability, occasion)}", plan=plan, chore=True, head=head or {}, delivers=delivers
    )
    submit(Submission(capability=capability, params=params), origin)
