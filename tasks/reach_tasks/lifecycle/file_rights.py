"""Who may name or read a file. A right comes from a file's record or a hold, never from what a payload says."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object, dumps, encode
from reach_routing.fleet.access import DIRECT, Caller
from reach_routing.model import outcomes
from reach_routing.model.cards import CONTROL
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Step
from reach_tasks.files import contents, holds, references
from reach_tasks.files.access import StepAccess
from reach_tasks.files.contents import Record
from reach_tasks.files.holds import Hold, Holder
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView
from reach_tasks.settings import settings

Allows = Callable[[Record], bool]
#: Each file's reference as its record has it, by id. A payload's own name, size and type are never trusted.
Files = dict[str, Object]
_MOST_FILES = 10_000


def of_caller(ledger: Ledger, caller: Caller) -> Allows:
    return lambda record: caller.sees(record.owner or "") or _is_in_a_task_of(ledger, caller.owner, record)


def of_step(task_id: str, step_id: str, agent_id: str) -> Allows:
    """What the step was given or uploaded, and what its agent uploaded with its own token."""
    holder, owner = Holder.step(task_id, step_id), Caller(name=agent_id, role="agent").owner
    return lambda record: record.owner == owner or holder.hold_on(record.id) is not None


def _of_task(task: TaskView, *, through_other_tasks: bool) -> Allows:
    owner, holder = task.head.owner, Holder.task(task.head.owner, task.id)
    return lambda record: (
        record.owner == owner
        or holder.hold_on(record.id) is not None
        or (through_other_tasks and _is_in_a_task_of(task.ledger, owner, record))
    )


def _is_in_a_task_of(ledger: Ledger, owner: str, record: Record) -> bool:
    found = (holds.read(key) for key, _ in holds.on(record.id, owner))
    return any(hold and hold.for_owner and ledger.history.exists(hold.task_id) for hold in found)


def readable(ledger: Ledger, file_id: str, caller: Caller) -> Record:
    """Someone else's file looks like one that does not exist."""
    if (record := contents.find(file_id)) and of_caller(ledger, caller)(record):
        return record
    raise contents.not_found(file_id)


def named(value: Any, name: str, allows: Allows, code: str = "invalid_params") -> Files:
    """The files that `value` names. It is refused unless every one is allowed."""
    files: Files = {}
    if len(found := references.found_in(value)) > _MOST_FILES:
        raise ReachError("too_large", f"{name}: names more than {_MOST_FILES:,} files")
    for file_id in found:
        if not ((record := contents.find(file_id)) and allows(record)):
            raise ReachError(code, f"{name}: {contents.not_found(file_id).message}")
        files[file_id] = record.reference
    return files


def hold(task: TaskView, files: Files, *, for_owner: bool, is_pending: bool = False) -> None:
    wanted = Hold(task_id=task.id, trace_id=task.head.trace_id, for_owner=for_owner, is_pending=is_pending)
    for file_id in files:
        Holder.task(task.head.owner, task.id).take(file_id, wanted)
        if not contents.find(file_id):  # it was erased meanwhile; see `file_erasure`
            raise ReachError("invalid_params", contents.not_found(file_id).message)


def _hold_results(task: TaskView, files: Files) -> None:
    hold(task, files, for_owner=True)
    if task.state.caller and task.state.caller_step:
        for file_id in files:
            StepAccess(task.state.caller, task.state.caller_step, task.head.trace_id).give(file_id)


def hold_signal_as_result(task: TaskView, text: str) -> None:
    """For a `wait_for` step. The signal's references were checked as it was sent, to this task or to a caller of it."""
    if references.may_be_in(text):
        with suppress(ReachError):  # routing cannot wait for the file store
            _hold_results(task, named(json.loads(text), "data", lambda _: True))


def sent_in(ledger: Ledger, task_id: str, value: Any, name: str, sender: Caller, *, is_result: bool = False) -> Any:
    """A signal, an answer, or a person's edit or result, with its references checked and its files held by the task."""
    if not references.found_in(value):
        return value
    encode(value, name, settings())
    task, files = ledger.history.open(task_id), named(value, name, of_caller(ledger, sender))
    if is_result:
        _hold_results(task, files)
    else:
        hold(task, files, for_owner=sender is not DIRECT and sender.owner == task.head.owner)
    return references.completed(value, files)


def of_params(task: TaskView, step: Step, params: Object) -> Files:
    """The files that the params name. Raises unless the step may use them all."""
    access = StepAccess(task.id, step.id, task.head.trace_id)
    # An agent serves many callers, so its nested call may not use files that it received in other tasks.
    by_task = _of_task(task, through_other_tasks=not task.state.caller)
    return named(params, "params", lambda record: by_task(record) or access.has(record.id))


def _is_held_by_a_caller(task: TaskView, file_id: str) -> bool:
    while task.state.caller:
        task = task.ledger.history.open(task.state.caller)
        if Holder.task(task.head.owner, task.id).hold_on(file_id):
            return True
    return False


def give(task: TaskView, step: Step, params: Object, besides: Any, waits: Object) -> Files:
    """Lets an attempt read its files. Params are checked here, since `inputs` can build a reference out of any text.

    `besides` is its context and journal. A file there that has gone, or is not the task's, is skipped and not refused.
    `waits`, which is part of that journal, may have a signal that was sent to one of the task's callers.
    """
    if step.agent == CONTROL.agent_id or not (found := references.found_in([params, besides])):
        return {}
    access = StepAccess(task.id, step.id, task.head.trace_id)
    files = of_params(task, step, params)
    by_task, signalled = _of_task(task, through_other_tasks=True), references.found_in(waits)
    for file_id in found.keys() - files:
        record = contents.find(file_id)
        if record and (
            access.has(file_id) or by_task(record) or (file_id in signalled and _is_held_by_a_caller(task, file_id))
        ):
            files[file_id] = record.reference
    for file_id in files:
        access.give(file_id)
    return files


def from_attempt(task: TaskView, step: Step, text: str, name: str) -> str:
    """JSON text that an attempt wants stored, with its references checked."""
    if not references.may_be_in(text):
        return text
    value = json.loads(text)
    return dumps(references.completed(value, named(value, name, of_step(task.id, step.id, step.agent or ""))))


def vetted(task: TaskView, step: Step, outcome: Outcome) -> Outcome:
    """Checks the outcome's file references and holds the files. A bad one makes the result invalid. Safe to repeat."""
    if step.agent == CONTROL.agent_id or not references.found_in([outcome.result, outcome.state, outcome.meta]):
        return outcome
    outcome = replace(outcome, meta=references.without_urls(outcome.meta))
    if outcome.kind is not Kind.SUCCESS:
        return outcome
    check = partial(named, allows=of_step(task.id, step.id, step.agent or ""), code="invalid_result")
    try:
        in_result, in_state = check(outcome.result, "result"), check(outcome.state, "state")
        result, state = references.completed([outcome.result, outcome.state], in_result | in_state)
        if outcome.forward_to is None:
            _hold_results(task, in_result)
        else:
            hold(task, in_result, for_owner=False)
        hold(task, in_state if task.session_id else {}, for_owner=True)
    except StoreUnavailable:
        raise
    except (ReachError, RecursionError) as error:
        invalid = outcomes.invalid(error.message if isinstance(error, ReachError) else "the result nests too deep")
        return replace(invalid, remote=outcome.remote, meta=outcome.meta, usage=outcome.usage)
    return replace(outcome, result=result, state=state)
