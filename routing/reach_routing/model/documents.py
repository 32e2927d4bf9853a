"""The task document: what `.get()`, `reach status` and the gateway show."""

import json
from typing import Any, Literal, NotRequired, TypedDict

from reach_routing.common.payload import Object
from reach_routing.model.steps import Failure, Status, Step

TaskStatus = Literal[
    "PENDING",
    "ROUTING",
    "WAITING",
    "DISPATCHED",
    "RUNNING",
    "RETRYING",
    "NEED_HANDOVER",
    "NEED_INPUT",
    "SUCCEEDED",
    "FAILED",
    "TERMINATED",
]


class ErrorDocument(TypedDict):
    code: str
    message: str


class StepDocument(TypedDict):
    status: TaskStatus | Literal["SKIPPED"]
    agent_id: str | None
    agent_version: str | None
    attempts: int
    result: Any
    error: ErrorDocument | None
    #: For a for_each: how many of its items there are in `total`, and have `finished`, `succeeded` and `failed`.
    progress: NotRequired[dict[str, int]]
    #: For a step with `repeat`: how many it has begun.
    rounds: NotRequired[int]
    #: The `meta` of the agent's latest reply that had one.
    meta: NotRequired[Any]
    checkpoints: NotRequired[int]
    #: While it is suspended: the wait's `kind`, `name`, `since` and `ends_at`.
    waiting: NotRequired[Object]


class QuestionDocument(TypedDict):
    question_id: str
    question: str
    schema: Object | None


class NestedHandoverDocument(TypedDict):
    handover_id: str
    task_id: str
    step_id: str
    reason: str


class UsageDocument(TypedDict):
    input_tokens: int
    output_tokens: int
    cost_usd: float


class TaskDocument(TypedDict):
    task_id: str
    trace_id: str
    status: TaskStatus
    name: str
    tenant: str
    agent_id: str | None
    created_at: int
    ended_at: int | None
    result: Any
    error: ErrorDocument | None
    warnings: list[str]
    steps: dict[str, StepDocument]
    #: Over every attempt and nested call.
    usage: UsageDocument
    questions: NotRequired[list[QuestionDocument]]
    #: While calls below it wait for a person: at most 100 of those handovers.
    nested_handovers: NotRequired[list[NestedHandoverDocument]]
    #: While a step is suspended: the latest wait's `kind` and `since`.
    waiting: NotRequired[Object]


def own_warnings(step: Step) -> list[str]:
    """The step's warnings from routing and from its agent."""
    said = (*step.history.warnings, *step.warnings)
    return [each if each.startswith("step ") else f"step {step.id}: {each}" for each in said]


def warnings_of(step: Step, *, tolerated: bool = False) -> list[str]:
    """The step's own warnings, and one more if it was skipped or its failure was tolerated."""
    warnings = own_warnings(step)
    if step.status == Status.SKIPPED:
        own = "its `when` is false" if step.size is None else "every last step of its workflow was skipped"
        cause = f"{step.blocked_by} gave no result" if step.blocked_by else own
        warnings.append(f"step {step.id} was skipped: {cause}")
    elif step.error and (tolerated or not step.blocks):
        warnings.append(f"step {step.id} failed, and was tolerated: {step.error.code}: {step.error.message[:300]}")
    return warnings


def outcome(
    steps: list[Step], results: dict[str, str], last: list[str], stopped: Failure | None, status: str
) -> Object:
    """The part of the document that comes from the steps."""
    shown = {step.id: _step(step, results.get(step.id)) for step in steps}
    if len(last) == 1:
        result, agent_id = shown[last[0]]["result"], shown[last[0]]["agent_id"]
    else:
        by_id = {name: shown[name]["result"] for name in last}
        result, agent_id = by_id if results or status == Status.SUCCEEDED else None, None
    error = stopped or (_first_failure(steps) if status == Status.FAILED else None)
    return {
        "result": result,
        "agent_id": agent_id,
        "error": error and error.model_dump(),
        "warnings": [warning for step in steps for warning in warnings_of(step)],
        "steps": shown,
    }


def _step(step: Step, result: str | None) -> Object:
    shown: dict[str, Any] = {
        "status": step.status.value,
        "agent_id": step.agent,
        "agent_version": step.agent_version,
        "attempts": step.attempts,
        "result": result and json.loads(result),
        "error": step.error and step.error.model_dump(),
    }
    if step.checkpoints:
        shown["checkpoints"] = step.checkpoints
    if step.wait:
        shown["waiting"] = step.wait.model_dump()
    if step.is_loop:
        shown["rounds"] = step.size
    elif step.size is not None:
        finished = step.size - step.open
        succeeded = finished - step.failed if step.succeeded is None else step.succeeded
        shown["progress"] = {"total": step.size, "finished": finished, "succeeded": succeeded, "failed": step.failed}
    return shown


def _first_failure(steps: list[Step]) -> Failure | None:
    for step in steps:
        if step.error and step.blocks:
            named = step.error.message if len(steps) == 1 else f"step {step.id}: {step.error.message}"
            return Failure(code=step.error.code, message=named)
    return None
