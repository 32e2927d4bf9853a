"""What a producer asks for. The same model serves `.delay()`, `reach submit` and the gateway."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Protocol, TypedDict

from pydantic import BaseModel, BeforeValidator, Field

from reach_routing.common.errors import Mistake, ReachError, suggest
from reach_routing.common.fields import Model, Positive, Url
from reach_routing.common.limits import Limits
from reach_routing.common.payload import encode
from reach_routing.common.typed_values import as_plain, encode_typed
from reach_routing.model.catalog import TO_BE_PLANNED, Catalog, Resolved
from reach_routing.model.plans import Plan
from reach_routing.model.tenants import TenantName
from reach_routing.model.usage import Dollars
from reach_routing.model.workflows import Workflow
from reach_routing.workflows.compiler import check_rules, compile_workflow
from reach_routing.workflows.signatures import as_steps

Label = Annotated[str, Field(min_length=1, max_length=512)]
#: The most tasks in one request to the gateway.
MOST_IN_A_BATCH = 1000
_KINDS = ("capability", "workflow", "steps", "request")
_NOT_THE_WORK = ("idempotency_key", "priority", "deadline_ms", "session_mode", "tenant", "budget_usd")


SessionMode = Literal["queue", "parallel", "interrupt", "reject"]
Priority = Literal["high", "normal", "low"]


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


Params = Mapping[str, Any] | BaseModel | _Dataclass | None


class SubmitOptions(TypedDict, total=False):
    """For type checkers: the fields of `Submission` beside `capability` and `params`."""

    intent: str | None
    workflow: str | None
    #: A list of steps, or a Celery canvas, which is a mapping.
    steps: Sequence[Mapping[str, Any]] | Mapping[str, Any] | None
    request: str | None
    session_id: str | None
    session_mode: SessionMode | None
    metadata: Mapping[str, Any] | None
    idempotency_key: str | None
    priority: Priority | None
    deadline_ms: int | None
    callback_url: str | None
    tenant: str | None
    budget_usd: float | None


class TaskRequest(SubmitOptions, total=False):
    """One task of a batch."""

    capability: str | None
    params: Params


def as_batch(given: Iterable[TaskRequest]) -> list[TaskRequest]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise ReachError("invalid_params", 'a batch should be a list, such as [{"capability": …, "params": …}]')
    return list(given)


class Submission(Model):
    synonyms = {"intent": "capability"}

    capability: Annotated[str, Field(min_length=1, pattern=r"^\P{Cc}+$", max_length=200)] | None = None
    workflow: Label | None = None
    steps: Annotated[list[Any] | None, BeforeValidator(as_steps)] = None
    request: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    session_id: Label | None = None
    session_mode: SessionMode = "queue"
    metadata: dict[str, Any] = Field(default_factory=dict)
    idempotency_key: Label | None = None
    priority: Priority = "normal"
    deadline_ms: Positive | None = None
    callback_url: Url | None = None
    tenant: TenantName | None = None
    budget_usd: Dollars | None = None

    @classmethod
    def of(cls, given: object) -> "Submission":
        with suppress(Mistake):
            return cls.read(given)
        try:
            return cls.read(as_plain(given))  # its params may be one model, or its session's id a UUID
        except Mistake as mistake:
            raise ReachError(
                "invalid_workflow" if mistake.path[:1] == ("steps",) else "invalid_params", str(mistake)
            ) from None

    def as_json(self, limits: Limits) -> tuple["Submission", str]:
        """With plain JSON in place of typed values, and its params as text."""
        params, text = encode_typed(self.params, "params", limits)
        changes = {} if params is self.params else {"params": params}
        if self.metadata and (metadata := encode_typed(self.metadata, "metadata", limits)[0]) is not self.metadata:
            changes["metadata"] = metadata
        if self.steps:
            with suppress(ReachError):  # `plan` says what is wrong with them
                changes["steps"] = encode_typed(self.steps, "steps", limits)[0]
        return self.model_copy(update=changes) if changes else self, text

    def name(self, plan: Plan) -> str:
        """What lists call the task."""
        if self.capability:
            return next(iter(plan.capabilities), self.capability.lower())
        return self.workflow or ("request" if self.request else "steps")

    def fingerprint(self) -> str:
        """A hash of what the task does. Options in `_NOT_THE_WORK`, such as priority, do not change it."""
        work = {name: value for name, value in self if value and name not in _NOT_THE_WORK}
        work["capability"] = (self.capability or "").lower()
        return hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()[:32]

    def plan(self, catalog: Catalog, limits: Limits) -> Plan:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ReachError("invalid_params", f"give exactly one of {', '.join(_KINDS)}")
        if self.capability is not None:
            return single_plan(catalog.resolve(self.capability))
        if self.request is not None:
            limits.check("max_request_chars", len(self.request), "request")
            encode(self.request, "request", limits)
            if not any(map(str.isalnum, self.request)):
                raise ReachError("invalid_params", "request: is empty; say what you need")
            return single_plan(TO_BE_PLANNED)
        if self.steps is None:
            return _workflow_plan(catalog, limits, self.workflow, None)
        limits.check("max_steps", len(self.steps), "steps")
        return _workflow_plan(catalog, limits, None, encode(self.steps, "steps", limits, "invalid_workflow"))


@lru_cache(maxsize=64)
def _workflow_plan(catalog: Catalog, limits: Limits, name: str | None, steps: str | None) -> Plan:
    workflows = catalog.fleet.workflows
    try:
        if name is None:
            workflow = Workflow.read({"steps": json.loads(steps or "")})
            plan = compile_workflow(workflow, catalog, limits)
            check_rules(workflow, catalog)
            return plan
        if name not in workflows:
            raise Mistake((), f"there is no workflow {name!r}{suggest(name, workflows)}")
        return compile_workflow(workflows[name], catalog, limits, name)
    except Mistake as mistake:
        raise ReachError(mistake.code or "invalid_workflow", str(mistake)) from None


@lru_cache(maxsize=16384)
def single_plan(name: Resolved) -> Plan:
    return Plan.single(name)
