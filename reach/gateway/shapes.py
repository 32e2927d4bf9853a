"""What the gateway answers, for the OpenAPI document. A test checks real replies against these."""

from typing import Any

from pydantic import BaseModel, Field

from reach_routing.model.steps import Failure
from reach_routing.model.waits import CurrentWait


class ErrorReply(BaseModel):
    error: Failure


class RefusedTask(ErrorReply):
    task_id: str | None = Field(None, description="Given if the task is stored, or may be: look for it under this id.")


class Done(BaseModel):
    ok: bool


class StepDocument(BaseModel):
    status: str
    agent_id: str | None
    agent_version: str | None
    attempts: int
    result: Any
    error: Failure | None
    progress: dict[str, int] | None = None
    rounds: int | None = None
    checkpoints: int | None = None
    waiting: CurrentWait | None = Field(None, description="While it is suspended.")
    meta: Any = None


class StepDetail(StepDocument):
    task_id: str
    step_id: str
    params: dict[str, Any] | None = Field(description="Null until they are worked out, and for a whole for_each.")


class TaskSummary(BaseModel):
    task_id: str
    trace_id: str
    status: str
    name: str
    tenant: str
    agent_id: str | None
    created_at: int
    ended_at: int | None
    waiting: dict[str, Any] | None = Field(
        None, description="While a step is suspended: the latest wait's `kind` and `since`."
    )


class TaskRow(TaskSummary):
    caller_id: str | None = Field(description="For a nested call: the task that made it.")
    usage: dict[str, int | float]
    error: dict[str, str] | None = Field(description="With the start of its message.")
    retried_at: int | None = Field(None, description="Rows are in order of `ended_at`, else this, else `created_at`.")


class Rerun(BaseModel):
    task_id: str
    rerun_of: str


class Question(BaseModel):
    question_id: str
    question: str
    answer_schema: dict[str, Any] | None = Field(alias="schema")


class NestedHandover(BaseModel):
    handover_id: str
    task_id: str
    step_id: str
    reason: str


class UsageTotal(BaseModel):
    input_tokens: int
    output_tokens: int
    cost_usd: float


class TaskDocument(TaskSummary):
    questions: list[Question] = Field([], description="While it has any open; at most 100 of them.")
    nested_handovers: list[NestedHandover] = Field([], description="Of the calls below it; at most 100 of them.")
    result: Any
    error: Failure | None
    warnings: list[str]
    steps: dict[str, StepDocument]
    usage: UsageTotal = Field(description="Over every attempt and nested call.")


class HandoverRow(BaseModel):
    handover_id: str
    task_id: str
    tenant: str
    step_id: str
    capability: str
    agent_id: str | None
    reason: str
    note: str
    params: dict[str, Any]
    may_have_happened: bool
    already_happened: bool
    idempotency_key: str | None
    created_at: int
    expires_at: int | None


class HandoverDetail(HandoverRow):
    hops: list[dict[str, Any]]
    stopped: dict[str, str] | None = Field(description="The error that stopped its task, which rules out a resume.")
    result: Any = Field(None, description="What the call gave, if it has already happened.")
    earlier_calls: list[dict[str, Any]] = Field([], description="For a possible repeat: the calls that it may repeat.")


class LastError(Failure, frozen=True):
    task_id: str
    at: int


class AgentRow(BaseModel):
    agent_id: str
    name: str
    version: str
    protocol: str
    capabilities: list[str]
    standby: bool
    status: str
    workers: int
    queued: int
    running: int
    breaker: str
    oldest_wait_ms: int
    backing_off: int
    pace: float | None = Field(description="The calls a second that it may get, while 429s slow it.")
    suspended: int
    success_rate: float | None
    has_recovered: bool
    last_error: LastError | None
    mean_ms: float | None
    p95_ms: float | None
    recent_ms: list[float]


class CapabilityRow(BaseModel):
    name: str
    providers: list[str]
    description: str
    aliases: list[str]
    at_most_once: bool
    input_schema: dict[str, Any] | None


class FleetChange(BaseModel):
    revision: int
    diff: str
    warnings: list[str] = Field(
        [], description="Tools that were left out, servers that did not answer, rollouts that end."
    )
    not_in_file: list[str] = Field([], description="Agents that an earlier apply set and this fleet lacks.")
    removed: list[str] = Field([], description="Agents that a rollback or `prune` removed.")
    moving_steps: int = Field(0, description="Steps that waited for those agents, and that another agent can take.")
    failing_steps: int = Field(0, description="Those that no other agent can take. They need `force`.")
    kept_routes: list[str] = Field([], description="Capabilities whose route a rollout holds.")
    replay: Any = Field(None, description="With `dry_run`: how recent tasks would have been routed.")


class Revision(BaseModel):
    revision: int
    at: int
    author: str
    action: str
    diff: str


class Issued(BaseModel):
    token: str
    webhook_secret: str


class Registered(Issued):
    agent_id: str
    revision: int
    heartbeat_ms: int
    warnings: list[str] = Field([], description="Tools or skills that were left out, and servers that did not answer.")


class MessageTaken(BaseModel):
    task_ids: list[str]
