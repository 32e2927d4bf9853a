"""Submitting a finished task's input again, as a new task."""

import json

from reach_routing.common.errors import ReachError, ignoring
from reach_routing.common.payload import Object
from reach_routing.fleet.access import DIRECT, Caller, denied
from reach_routing.model.tenants import RESERVED_PREFIX
from reach_routing.model.usage import MICROS
from reach_routing.workflows.submissions import Submission
from reach_tasks.fleet.tokens import ADMIN
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView
from reach_tasks.lifecycle import reading
from reach_tasks.lifecycle.submit import submit
from reach_tasks.lifecycle.task_record import BANDS, Origin

_PRIORITIES = {band: name for name, band in BANDS.items()}


def rerun(ledger: Ledger, task_id: str, *, repeat: bool = False, dry_run: bool = False, by: Caller = DIRECT) -> Object:
    """Returns the new `task_id`, which is None in a dry run, and the old one as `rerun_of`."""
    task = reading.open_task(ledger, task_id, by)
    if by.role != "admin" and task.head.owner != by.owner:
        raise denied("only a task's owner or an admin may rerun it")
    if not task.state.is_final:
        raise ReachError("task_unfinished", f"task {task_id} is {task.state.status}; rerun it once it has ended")
    if not repeat and reached_once(ledger, task):
        cause = f"task {task_id} reached an at-most-once capability, which a rerun would call again"
        raise ReachError("would_repeat", f"{cause}; `reach rerun --repeat`, or `repeat` over HTTP, allows that")
    submission, origin = input_of(task)
    origin.caller = owner_of(ledger, task)
    if dry_run:
        origin.caller.check_calls(() if task.plan.is_planning else task.plan.capabilities)
        origin.caller.check_tenant(task.head.tenant)
    return {"task_id": None if dry_run else submit(ledger, submission, origin), "rerun_of": task_id}


def input_of(task: TaskView) -> tuple[Submission, Origin]:
    """What was asked for, with no session, callback or idempotency key. Names are resolved by today's fleet."""
    head, origin = task.head, Origin(is_rerun=True)
    if head.tenant.startswith(RESERVED_PREFIX):
        raise ReachError("invalid_params", f"task {task.id} is Reach's own work, and cannot be rerun")
    asked: Object
    if request := task.text("request"):
        asked = {"request": request}
    elif task.state.workflow and head.name != "steps":
        asked = {"workflow": head.name}
    elif task.state.workflow:  # steps that were written out are kept only as their plan
        asked, origin.plan = {"steps": [node.spec.written() for node in task.plan.steps.values()]}, task.plan
    else:
        asked = {"capability": head.asked or head.name}
        if head.envelope:  # a message for one agent
            origin.plan, origin.head = task.plan, {"envelope": head.envelope}
    given = task.text("given")
    asked |= {
        "params": json.loads(given) if given else task.params(""),
        "metadata": task.metadata,
        "tenant": head.tenant,
        "priority": _PRIORITIES[task.state.band],
        "deadline_ms": task.state.deadline_ms,
        "budget_usd": None if task.state.budget is None else task.state.budget / MICROS,
    }
    return Submission.model_construct(**asked), origin


def owner_of(ledger: Ledger, task: TaskView) -> Caller:
    """The task's owner, with the rights that the owner has now."""
    owner = task.head.owner
    if owner in (DIRECT.owner, ADMIN.owner):
        return ADMIN if owner else DIRECT
    holder = next((each for each in ledger.tokens.holders() if each.owner == owner), None)
    if task.head.callers and (card := ledger.fleet.fresh().cards.get(owner.removeprefix("agent:"))):
        # A nested call needs no token, and has its tenant from its caller.
        return Caller.of_agent(card).model_copy(update={"tenants": (task.head.tenant,)})
    if holder is None:
        raise denied(f"task {task.id} belongs to {owner}, who no longer has a token")
    return ledger.fleet.with_rights(holder)


def reached_once(ledger: Ledger, task: TaskView) -> bool:
    """Whether the task, or a nested call of it, tried a capability that was at-most-once then, or is now."""
    if task.state.reached_once:
        return True
    if not (marked := ledger.fleet.fresh().at_most_once):
        return False
    tried = {step.capability for step in task.steps(task.named("step:")) if step.attempts}
    if not marked.isdisjoint(tried):
        return True
    for call_id in ledger.history.calls_of(task):
        with ignoring("task_not_found"):
            if reached_once(ledger, ledger.history.open(call_id)):
                return True
    return False
