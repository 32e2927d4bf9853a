"""The order that suspends a step, whether its agent asks for that or the step is itself a wait."""

import json

from reach_routing.common.errors import Mistake, ReachError
from reach_routing.common.limits import Limits
from reach_routing.common.payload import dumps, encode
from reach_routing.model import outcomes
from reach_routing.model.orders import End, Order, Suspend, fail
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.plans import Node
from reach_routing.model.schemas import answer_schema
from reach_routing.model.steps import Failure, Status, Step, Task
from reach_routing.model.waits import MOST_JOURNAL_BYTES, MOST_WAITS
from reach_routing.workflows.groups import unmet_requirement

_LONGEST_LABEL = 120


def checked_suspension(step: Step, outcome: Outcome, limits: Limits) -> Outcome:
    if not (asked := outcome.suspension):
        return outcome
    if step.waits_ended >= MOST_WAITS or step.wait_bytes > MOST_JOURNAL_BYTES:
        cause = f"a step waits at most {MOST_WAITS:,} times, for 16 MiB of signals and answers"
        return Outcome(Kind.REFUSED, "too_large", cause, is_no=True)
    try:
        encode([asked.question, asked.answer_schema], "the question", limits, "invalid_result")
        answer_schema(asked.answer_schema or {})
    except ReachError as error:
        return outcomes.invalid(error.message, error.code)
    except Mistake as mistake:
        return outcomes.invalid(f"the question's {mistake.under('schema')}")
    return outcome


def for_agent(outcome: Outcome) -> Suspend:
    if not (asked := outcome.suspension):
        return Suspend(waits_for="call", call=outcome.awaited_call, name=outcome.awaited_call)
    if asked.question:
        label = asked.question[:_LONGEST_LABEL] + "…" * (len(asked.question) > _LONGEST_LABEL)
        question = dumps({"question": asked.question, "schema": asked.answer_schema})
        return Suspend(waits_for="answer", wait_id=asked.id, name=label, for_ms=asked.timeout_ms, question=question)
    if asked.signal:
        return Suspend(waits_for="signal", wait_id=asked.id, name=asked.signal, for_ms=asked.timeout_ms)
    return Suspend(waits_for="time", wait_id=asked.id, for_ms=asked.sleep_ms)


def for_wait_step(task: Task, step: Step, node: Node) -> Order:
    """A `wait_for` or `sleep_ms` step is routed twice: to begin its wait, and to end with what that gave."""
    spec = node.spec
    if not step.woken and spec.wait_for:
        return Suspend(waits_for="signal", name=spec.wait_for, for_ms=spec.timeout_ms)
    if not step.woken:
        return Suspend(waits_for="time", for_ms=spec.sleep_ms)
    if step.woken == "timed_out" and spec.has_otherwise:
        return End(status=Status.SUCCEEDED, result=dumps(spec.otherwise))
    if step.woken == "timed_out":
        return fail(node, Failure(code="wait_timeout", message=f"no {spec.wait_for} came within {spec.timeout_ms} ms"))
    data = task.signal_data(step.id)
    if unmet := unmet_requirement(task, step, node, json.loads(data)):
        return fail(node, unmet)
    return End(status=Status.SUCCEEDED, result=data)
