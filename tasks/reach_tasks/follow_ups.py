"""What follows a task's end or a handover: a webhook, an envelope response, the next link of a producer's own chain.

The ledger keeps each as due until it is done or stored as a chore, so none is lost to a crash.
"""

from reach_routing.cards import CONTROL
from reach_routing.catalog import Resolved
from reach_routing.errors import ReachError
from reach_routing.payload import Object
from reach_routing.plans import Plan
from reach_routing.submissions import Submission
from reach_tasks import envelopes, handovers, keys, ledger, reading, registry, store
from reach_tasks.scripts import Script
from reach_tasks.submit import Origin, submit

_followed_up, _take_canvas = Script("followed_up"), Script("take_canvas")


def after_task(task_id: str) -> None:
    task = ledger.look(task_id)[0].task
    canvas = None
    if task.state.is_final and task.state.follow_up:
        occasion = f"{task_id}:{task.state.round}"
        if task.head.callback_url:
            _webhook(f"callback:{occasion}", {"task_id": task_id}, task.head.trace_id)
        if task.head.respond_to:
            envelopes.respond(task, occasion)
        if "lent" in (loan := _take_canvas(task=task_id)):
            return
        if canvas := loan.get("canvas"):
            from reach_tasks.own_canvas import carry_on  # Celery is heavy, and most callers never need it

            carry_on(canvas, reading.get_task(task_id))
    _followed_up(task=task_id, ended_at=task.state.ended_at, canvas_size=len((canvas or "").encode()))


def announce_handover(handover_id: str) -> None:
    try:
        task, step = handovers.find(handover_id)
    except ReachError as error:
        if error.code != "handover_not_found":
            raise
    else:
        if url := registry.fresh().fleet.handover.notify_url:
            row = handovers.row(task, step)
            notice = {name: row[name] for name in ("handover_id", "task_id", "step_id", "reason")}
            notice |= {"type": "handover.opened", "trace_id": task.head.trace_id}
            _webhook(f"handover:{handover_id}", {"url": url, "notice": notice}, task.head.trace_id)
    store.exchange(("ZREM", keys.DUE, f"handover|{handover_id}"))


def _webhook(occasion: str, params: Object, trace_id: str) -> None:
    chore("reach.webhook", occasion, params, {"trace_id": trace_id})


def chore(capability: str, occasion: str, params: Object, head: Object | None = None) -> None:
    """A task for the control pool. The same occasion gives the same task."""
    plan = Plan.single(Resolved(capability, CONTROL.agent_id))
    origin = Origin(task_id=f"chore-{keys.owned(capability, occasion)}", plan=plan, chore=True, head=head or {})
    submit(Submission(capability=capability, params=params), origin)
