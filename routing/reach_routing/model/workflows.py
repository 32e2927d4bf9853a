"""Workflows as people write them."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from reach_routing.common.durations import duration
from reach_routing.common.fields import (
    CapabilityName,
    Count,
    JsonObject,
    JsonValue,
    Model,
    Name,
    Positive,
    Text,
    one_or_many,
)
from reach_routing.model.waits import SignalName

_any_case = BeforeValidator(lambda word: word.upper() if isinstance(word, str) else word)


def _truth_as_text(given: object) -> object:
    return str(given).lower() if isinstance(given, bool) else given


Cel = Annotated[Text, BeforeValidator(_truth_as_text)]


class FailureRule(Model):
    condition: Annotated[Literal["FAILED_RETRYABLE", "FAILED_FINAL"] | None, _any_case] = None
    fallback_agent: Name | None = None
    action: Annotated[Literal["NEED_HANDOVER"] | None, _any_case] = None

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if (self.fallback_agent is None) == (self.action is None):
            raise ValueError("a rule needs either fallback_agent or `action: NEED_HANDOVER`")
        return self


class Repeat(Model):
    until: Cel
    max: Positive


class StepSpec(Model):
    synonyms = {"intent": "capability"}

    id: Name
    capability: CapabilityName | None = None
    workflow: Name | None = None
    wait_for: SignalName | None = None
    timeout_ms: Count | None = None
    sleep_ms: Count | None = None
    depends_on: Annotated[list[Name], one_or_many] = []
    params: JsonObject | None = None
    inputs: dict[str, Cel] | None = None
    when: Cel | None = None
    otherwise: JsonValue = None
    require: Cel | None = None
    optional: bool = False
    approval: bool = False
    for_each: Cel | None = None
    min_success: Count | None = None
    repeat: Repeat | None = None
    on_success: Name | None = None
    on_fail: Annotated[list[FailureRule], BeforeValidator(lambda v: [v] if isinstance(v, dict) else v)] = []

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if [self.capability, self.workflow, self.wait_for, self.sleep_ms].count(None) != 3:
            raise ValueError(f"step {self.id} needs either a capability or a workflow, or else wait_for or sleep_ms")
        if self.is_wait and (self.on_fail or not self.inherits):
            raise ValueError(f"step {self.id} only waits, so it takes no params, inputs or on_fail")
        gives_way = "when" if self.wait_for is None or self.when is not None else "timeout_ms"
        for field, needed in (("min_success", "for_each"), ("timeout_ms", "wait_for"), ("otherwise", gives_way)):
            if getattr(self, field) is not None and getattr(self, needed) is None:
                raise ValueError(f"step {self.id} has {field} without {needed}")
        if self.workflow and self.on_fail:
            raise ValueError(f"step {self.id} runs a workflow; put on_fail on the steps inside it")
        return self

    @property
    def is_wait(self) -> bool:
        return self.wait_for is not None or self.sleep_ms is not None

    @property
    def title(self) -> str:
        """What it does, in a few words."""
        if self.sleep_ms is not None:
            return f"sleep {duration(self.sleep_ms)}"
        limit = "" if self.timeout_ms is None else f", at most {duration(self.timeout_ms)}"
        return f"wait for {self.wait_for}{limit}" if self.wait_for else self.capability or self.workflow or ""

    @property
    def has_otherwise(self) -> bool:
        return "otherwise" in self.model_fields_set

    @property
    def inherits(self) -> bool:
        return self.params is None and self.inputs is None


class Workflow(Model):
    description: Text = ""
    steps: list[StepSpec] = []
    chain: list[StepSpec] = []

    @property
    def form(self) -> str:
        """The field that holds its steps."""
        return "chain" if self.chain else "steps"

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if bool(self.steps) == bool(self.chain):
            raise ValueError("a workflow needs either steps or a chain, with at least one step")
        return self
