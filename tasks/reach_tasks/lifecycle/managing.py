"""What people do to a task: cancel it, retry it, delete it."""

from contextlib import suppress

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.fleet.access import Caller
from reach_routing.model.steps import Status, Step
from reach_routing.model.usage import micros
from reach_routing.policy import doubt
from reach_routing.policy.reopening import in_safe_order, reopen
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import State, TaskView
from reach_tasks.lifecycle.catching_up import catch_up
from reach_tasks.lifecycle.copy_erasure import erase_copies
from reach_tasks.lifecycle.file_erasure import with_its_files
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.reading import checked_id, open_task

_PAST_RETRYING = ("task_not_failed", "task_not_found")
_ENDED_BY_ITSELF = (Status.SUCCEEDED, Status.FAILED)
_NEVER_RUNS_AGAIN = (Status.SUCCEEDED, Status.TERMINATED)


def cancel(ledger: Ledger, task_id: str, by: str, *, dry_run: bool = False, retries: int | None = None) -> None:
    """Cancelling twice is fine; cancelling what has succeeded or failed is refused."""
    task = open_task(ledger, task_id)
    state = task.state
    if not (dry_run or task.copy):
        state, behind = ledger.tasks.cancel(task_id, by, retries)
        catch_up(ledger, behind)
        state = ledger.tasks.open(task_id).state if behind else state
    _check_run(state, retries)
    if state.status in _ENDED_BY_ITSELF:
        raise ReachError("task_finished", f"task {task_id} has already ended as {state.status}")


def _check_run(state: State, retries: int | None) -> None:
    """Raises if the task has been retried since the caller read it. `retries` is the count that the caller saw."""
    if retries not in (None, state.round):
        raise ReachError("stale_revision", "the task has been retried since you looked, so nothing was done")


def _caught_up(ledger: Ledger, task_id: str) -> State:
    if (state := ledger.tasks.open(task_id).state).jobs:
        catch_up(ledger, [task_id])
        return ledger.tasks.open(task_id).state
    return state


def left_in_doubt(ledger: Ledger, task_id: str) -> bool:
    """Whether a cancelled task, or a call below it, waits for a person to say if an at-most-once call went through."""
    with ignoring("task_not_found"):
        calls = ledger.tasks.calls_of(task_id)
        status = ledger.tasks.open(task_id).state.status
        return status == Status.NEED_HANDOVER or any(left_in_doubt(ledger, each) for each in calls)
    return False


def retry(
    ledger: Ledger,
    task_id: str,
    by: str,
    *,
    dry_run: bool = False,
    with_caller: bool = False,
    budget_usd: float | None = None,
    retries: int | None = None,
) -> list[str]:
    """Reopens the steps that failed, or were skipped by a failure, and returns their ids."""
    budget = None if budget_usd is None else micros(Submission.of({"budget_usd": budget_usd}).budget_usd or 0)
    if not (dry_run or with_caller):
        ledger.history.bring_back(checked_id(task_id), with_calls=True)
    if not dry_run:
        _caught_up(ledger, task_id)
    task, steps = ledger.history.with_steps(checked_id(task_id), None)
    state = task.state
    _check_run(state, retries)
    is_abandoned = with_caller and state.stopped and state.stopped.with_caller
    if state.status != Status.FAILED and not is_abandoned:
        raise ReachError("task_not_failed", f"task {task_id} is {state.status}; only a FAILED task can be retried")
    by_id = {step.id: _checked_for_repeats(task, step) for step in steps}
    resets, at_the_top = reopen(task.plan, by_id)
    if not at_the_top and not with_caller:
        raise ReachError("task_not_failed", f"task {task_id} has no step that could run again; submit it anew")
    if not dry_run:
        progress = ledger.tasks.reopen(
            task, in_safe_order(resets, by_id), at_the_top, by, budget, with_caller=with_caller
        )
        if not progress.recorded:
            raise ReachError("task_not_failed", f"someone else has just retried task {task_id}")
        with suppress(StoreUnavailable):  # the task is reopened, and the sweeper will launch the rest
            _reopen_abandoned_calls(
                ledger, task_id, {step.id for step in steps if step.error} - {each.id for each in resets}
            )
            launch(progress)
            catch_up(ledger, progress.behind)
    return [reset.id for reset in resets]


def _checked_for_repeats(task: TaskView, step: Step) -> Step:
    """Makes a failed step face the `possible_repeat` check again, if its caller has since made a similar call."""
    if not (task.state.caller and step.error and step.history.prepared) or doubt.may_have_happened(step):
        return step
    others = task.calls_beside(step.id, step.node_in(task.plan).spec.capability or "", only_read=True)
    if not doubt.could_repeat(other for _, other in others):
        return step
    return step.model_copy(update={"history": step.history.but(prepared=False, approved=False)})


def _reopen_abandoned_calls(ledger: Ledger, task_id: str, staying_failed: set[str]) -> None:
    for call_id in ledger.tasks.calls_of(task_id):
        with ignoring("task_not_found"):
            state = _caught_up(ledger, call_id)
            if state.caller_step in staying_failed:
                continue
            if state.status == Status.SUCCEEDED:  # it may have left calls of its own unfinished
                _reopen_abandoned_calls(ledger, call_id, set())
            elif state.stopped and state.stopped.with_caller:
                retry_call(ledger, call_id)


def retry_call(ledger: Ledger, task_id: str) -> None:
    """Retries a nested call that a retried caller has made again, if that call had failed or been cancelled with it."""
    with ignoring(*_PAST_RETRYING):
        retry(ledger, task_id, "its caller", with_caller=True)


def retry_as(
    ledger: Ledger, task_id: str, caller: Caller, budget_usd: float | None = None, retries: int | None = None
) -> None:
    """Like `retry`, but first checks that the caller may still call the task's capabilities."""
    if not caller.sees_all:
        task = open_task(ledger, task_id)
        ledger.fleet.with_rights(caller).check_calls(
            task.head.may_call if task.plan.is_planning else task.plan.capabilities
        )
    retry(ledger, task_id, caller.name, budget_usd=budget_usd, retries=retries)


def delete(ledger: Ledger, task_id: str) -> None:
    """Erases a task from Redis and the archive. If the archive is down, it raises and changes nothing."""
    try:
        _erase(ledger, task_id)
    except ReachError as error:  # an expired task may have left a free-text example
        if error.code != "task_not_found" or not ledger.examples.forget(checked_id(task_id)):
            raise


def _check_is_not_needed(task: TaskView) -> None:
    """A nested call is the only record that it reached an at-most-once capability, which its caller must not repeat."""
    caller = task
    with ignoring("task_not_found"):
        while task.state.reached_once and caller.state.caller:
            caller = task.ledger.history.open(caller.state.caller)
    if caller.state.caller is None and caller is not task and caller.state.status not in _NEVER_RUNS_AGAIN:
        raise ReachError(
            "task_unfinished",
            f"this call reached an at-most-once capability, and task {caller.id} could make it again; delete that task",
        )


def _erase(ledger: Ledger, task_id: str) -> None:
    ledger.outbox.erase_deleted()  # an earlier try may have got halfway
    if (task := open_task(ledger, task_id)).state.is_final:
        _check_is_not_needed(task)
        ledger.outbox.check()
        ledger.history.bring_back(task_id, with_calls=True)
        erase_copies(ledger, task_id)
    with with_its_files(ledger, task_id):
        state, behind = ledger.tasks.delete(task_id)
        catch_up(ledger, behind)
        ledger.outbox.erase_deleted()
    if state:
        raise ReachError("task_unfinished", f"task {task_id} is {state.status}; cancel it first")
