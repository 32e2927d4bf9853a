"""What people do to a task: cancel it, retry it, delete it."""

from contextlib import suppress

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.model.steps import Status, Step
from reach_routing.model.usage import micros
from reach_routing.policy import doubt
from reach_routing.policy.reopening import in_safe_order, reopen
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.reads import Filter
from reach_tasks.ledger.records import State, TaskView
from reach_tasks.lifecycle.catching_up import catch_up
from reach_tasks.lifecycle.file_erasure import with_its_files
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.reading import checked_id

_PAST_RETRYING = ("task_not_failed", "task_not_found")
_ENDED_BY_ITSELF = (Status.SUCCEEDED, Status.FAILED)


def cancel(ledger: Ledger, task_id: str, by: str) -> None:
    """Cancelling twice is fine; cancelling what has succeeded or failed is refused."""
    state, behind = ledger.tasks.cancel(checked_id(task_id), by)
    catch_up(ledger, behind)
    if (status := ledger.tasks.open(task_id).state.status if behind else state.status) in _ENDED_BY_ITSELF:
        raise ReachError("task_finished", f"task {task_id} has already ended as {status}")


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
) -> list[str]:
    """Run again what failed, or was skipped by a failure. Gives those steps."""
    budget = None if budget_usd is None else micros(Submission.of({"budget_usd": budget_usd}).budget_usd or 0)
    _caught_up(ledger, checked_id(task_id))
    progress, steps = ledger.tasks.with_steps(task_id, None)
    task, state = progress.task, progress.task.state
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
    """While it lay failed, its caller may have made the call in other words. Then it starts as a new call would."""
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
    """A retried task has made a call again. If that had failed before the retry, it is part of what failed."""
    with ignoring(*_PAST_RETRYING):
        retry(ledger, task_id, "its caller", with_caller=True)


def retry_as(ledger: Ledger, task_id: str, caller: Caller, budget_usd: float | None = None) -> None:
    """A caller whose rights have shrunk cannot use an old task to get round that."""
    if not caller.sees_all:
        task = ledger.tasks.open(task_id)
        ledger.fleet.with_rights(caller).check_calls(
            task.head.may_call if task.plan.is_planning else task.plan.capabilities
        )
    retry(ledger, task_id, caller.name, budget_usd=budget_usd)


def retry_failed(
    ledger: Ledger, wanted: Filter, by: str, *, dry_run: bool = False, budget_usd: float | None = None
) -> list[Object]:
    retried = []
    for task_id in dict.fromkeys(
        filter(None, (_failed_by(ledger, row["task_id"]) for row in ledger.reads.search(wanted)))
    ):
        with ignoring(*_PAST_RETRYING):
            retried.append(
                {"task_id": task_id, "steps": retry(ledger, task_id, by, dry_run=dry_run, budget_usd=budget_usd)}
            )
    return retried


def _failed_by(ledger: Ledger, task_id: str, step_id: str | None = None) -> str | None:
    """A call between agents is retried through the task at the top, unless a caller has coped in another way."""
    with ignoring("task_not_found"):
        progress, steps = ledger.tasks.with_steps(task_id, [step_id] if step_id else [])
        if (state := progress.task.state).status == Status.FAILED and all(
            step.status == Status.FAILED for step in steps
        ):
            return _failed_by(ledger, state.caller, state.caller_step) if state.caller else task_id
    return None


def delete(ledger: Ledger, task_id: str) -> None:
    with with_its_files(ledger, task_id):
        state, behind = ledger.tasks.delete(checked_id(task_id))
        catch_up(ledger, behind)
    if state:
        raise ReachError("task_unfinished", f"task {task_id} is {state.status}; cancel it first")
