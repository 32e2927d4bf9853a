"""Signals and answers: what a task's owner sends to the steps that wait."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import encode
from reach_routing.fleet.access import DIRECT, Caller
from reach_routing.model.schemas import answer_schema
from reach_routing.model.waits import MOST_SIGNALS, SignalName
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.waits import Question
from reach_tasks.lifecycle import file_rights
from reach_tasks.lifecycle.launch import launch_or_leave
from reach_tasks.lifecycle.reading import checked_id
from reach_tasks.settings import settings

_names = TypeAdapter[str](SignalName)
_REFUSALS = {
    "finished": ("task_finished", "the task has ended, and takes no more signals"),
    "conflict": ("idempotency_conflict", "this idempotency_key was used before, for another signal"),
    "full": ("too_large", f"a task keeps at most {MOST_SIGNALS:,} signals that no step has taken, in 16 MiB"),
}
_NOT_OPEN = ("question_closed", "the task has no such question open; it may have been answered, or have timed out")


def signal(
    ledger: Ledger,
    task_id: str,
    name: str,
    data: Any,
    by: str,
    idempotency_key: str | None = None,
    sender: Caller = DIRECT,
) -> None:
    try:
        _names.validate_python(name)
    except ValidationError:
        raise ReachError("invalid_params", "a signal's name should be 1 to 200 printable characters") from None
    text = encode(file_rights.sent_in(ledger, checked_id(task_id), data, "data", sender), "data", settings())
    ledger.history.bring_back(task_id)
    progress, refused = ledger.waits.signal(task_id, name, text, by, idempotency_key)
    launch_or_leave(progress)
    if refused:
        raise ReachError(*_REFUSALS[refused])


def open_question(ledger: Ledger, task_id: str, question_id: str | None = None) -> Question:
    """The open question with this id or, with no id, the task's only open question."""
    if question_id is not None and not question_id.isprintable():
        raise ReachError(*_NOT_OPEN)
    ledger.history.bring_back(checked_id(task_id))
    state, questions = ledger.waits.questions(task_id, question_id)
    if state.is_final:
        raise ReachError("task_finished", f"task {task_id} has already ended as {state.status}")
    if len(questions) > 1:
        ids = ", ".join(each.id for each in questions[:5]) + ", …" * (len(questions) > 5)
        raise ReachError("invalid_params", f"the task has {state.questions} questions open; give the id of one: {ids}")
    if not questions:
        raise ReachError(*_NOT_OPEN)
    return questions[0]


def answer(
    ledger: Ledger, task_id: str, value: Any, by: str, question_id: str | None = None, sender: Caller = DIRECT
) -> None:
    question = open_question(ledger, task_id, question_id)
    value = file_rights.sent_in(ledger, question.task_id, value, "answer", sender)
    text = encode(value, "answer", settings())
    if objection := answer_schema(question.schema or {}).objection(value, "answer"):
        raise ReachError("invalid_params", objection)
    progress = ledger.waits.answer(question, text, by)
    launch_or_leave(progress)
    if not progress.recorded:
        raise ReachError(*_NOT_OPEN)
