"""What people do to a task: cancel it, retry it, delete it."""

from contextlib import suppress

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.model.steps import Step
from reach_routing.policy import doubt
from reach_routing.policy.reopening import reopen
from reach_tasks.ledger import keys, ledger, registry, store
from reach_tasks.ledger.records import Progress, TaskView, not_found
from reach_tasks.ledger.scripts import Script
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.reading import Filter, checked_id, search

_cancel, _delete, _reopen = map(Script, ("cancel", "delete", "reopen"))
_PAST_RETRYING = ("task_not_failed", "task_not_found")


def cancel(task_id: str, by: str) -> None:
    """Cancelling twice is fine; cancelling what has succeeded or failed is refused."""
    reply = _cancel(task=checked_id(task_id), by=by)
    if "gone" in reply:
        raise not_found(task_id)
    if (status := reply["state"]["status"]) in ("SUCCEEDED", "FAILED"):
        raise ReachError("task_finished", f"task {task_id} has already ended as {status}")


def left_in_doubt(task_id: str) -> bool:
    """Whether a cancelled task, or a call below it, waits for a person to say if an at-most-once call went through."""
    with ignoring("task_not_found"):
        [calls] = store.exchange(("SMEMBERS", keys.CALLS + task_id))
        status = ledger.look(task_id)[0].task.state.status
        return status == "NEED_HANDOVER" or any(left_in_doubt(each.decode()) for each in calls)
    return False


def retry(task_id: str, by: str, *, dry_run: bool = False, with_caller: bool = False) -> list[str]:
    """Run again what failed, or was skipped by a failure. Gives those steps."""
    progress, steps = ledger.look(checked_id(task_id), everything=True)
    task, state = progress.task, progress.task.state
    is_abandoned = with_caller and state.stopped and state.stopped.with_caller
    if state.status != "FAILED" and not is_abandoned:
        raise ReachError("task_not_failed", f"task {task_id} is {state.status}; only a FAILED task can be retried")
    resets, at_the_top = reopen(task.plan, {step.id: _checked_for_repeats(task, step) for step in steps})
    if not at_the_top and not with_caller:
        raise ReachError("task_not_failed", f"task {task_id} has no step that could run again; submit it anew")
    if not dry_run:
        seen = {"ended_at": state.ended_at, "handovers": state.handovers}
        reply = _reopen(task=task_id, steps=resets, open=at_the_top, by=by, with_caller=with_caller, **seen)
        if not (progress := Progress.of(task, reply)).recorded:
            raise ReachError("task_not_failed", f"someone else has just retried task {task_id}")
        with suppress(StoreUnavailable):  # the task is reopened, and the sweeper will launch the rest
            _reopen_abandoned_calls(task_id, {step.id for step in steps if step.error} - {each.id for each in resets})
            launch(progress)
    return [reset.id for reset in resets]


def _checked_for_repeats(task: TaskView, step: Step) -> Step:
    """While it lay failed, its caller may have made the call in other words. Then it starts as a new call would."""
    if not (task.state.caller and step.error and step.history.prepared) or doubt.may_have_happened(step):
        return step
    others = task.calls_beside(step.id, task.plan.node(step.id).spec.capability or "", only_read=True)
    if not doubt.could_repeat(other for _, other in others):
        return step
    return step.model_copy(update={"history": step.history.but(prepared=False, approved=False)})


def _reopen_abandoned_calls(task_id: str, staying_failed: set[str]) -> None:
    for call_id in store.exchange(("SMEMBERS", keys.CALLS + task_id))[0]:
        with ignoring("task_not_found"):
            state = ledger.look(call_id.decode())[0].task.state
            if state.caller_step in staying_failed:
                continue
            if state.status == "SUCCEEDED":  # it may have left calls of its own unfinished
                _reopen_abandoned_calls(call_id.decode(), set())
            elif state.stopped and state.stopped.with_caller:
                retry_call(call_id.decode())


def retry_call(task_id: str) -> None:
    """A retried task has made a call again. If that had failed before the retry, it is part of what failed."""
    with ignoring(*_PAST_RETRYING):
        retry(task_id, "its caller", with_caller=True)


def retry_as(task_id: str, caller: Caller) -> None:
    """A caller whose rights have shrunk cannot use an old task to get round that."""
    if not caller.sees_all:
        task = ledger.look(task_id)[0].task
        registry.with_rights(caller).check_calls(
            task.head.may_call if task.plan.is_planning else task.plan.capabilities
        )
    retry(task_id, caller.name)


def retry_failed(wanted: Filter, by: str, *, dry_run: bool = False) -> list[Object]:
    retried = []
    for task_id in dict.fromkeys(filter(None, (_failed_by(row["task_id"]) for row in search(wanted)))):
        with ignoring(*_PAST_RETRYING):
            retried.append({"task_id": task_id, "steps": retry(task_id, by, dry_run=dry_run)})
    return retried


def _failed_by(task_id: str, step_id: str | None = None) -> str | None:
    """A call between agents is retried through the task at the top, unless a caller has coped in another way."""
    with ignoring("task_not_found"):
        progress, steps = ledger.look(task_id, [step_id] if step_id else [])
        if (state := progress.task.state).status == "FAILED" and all(step.status == "FAILED" for step in steps):
            return _failed_by(state.caller, state.caller_step) if state.caller else task_id
    return None


def delete(task_id: str) -> None:
    reply = _delete(task=checked_id(task_id))
    if "gone" in reply:
        raise not_found(task_id)
    if "state" in reply:
        raise ReachError("task_unfinished", f"task {task_id} is {reply['state']['status']}; cancel it first")
