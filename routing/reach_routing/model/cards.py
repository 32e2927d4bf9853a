"""An agent's card: who it is, what it offers, and how hard it may be driven."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from reach_routing.common.fields import (
    CapabilityName,
    Count,
    Integer,
    JsonObject,
    Model,
    Name,
    Patterns,
    Positive,
    Text,
    Url,
    WrittenSchema,
    distinct_in_any_case,
    one_or_many,
)
from reach_routing.common.rates import read_rate
from reach_routing.model.policies import BreakerPolicy, RetryPolicy
from reach_routing.model.usage import Dollars

SECRET_PREFIX = "REACH_AGENT_"
_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie")
_OWN_HEADERS = ("content-length", "content-type", "idempotency-key", "traceparent", "tracestate", "transfer-encoding")
_LISTING_PROTOCOLS = ("a2a", "mcp")
#: The fields of a card with `protocol: openai`.
MODEL_FIELDS = ("model", "instructions", "model_options")


class Capability(Model):
    synonyms = {"params": "input_schema"}

    name: CapabilityName
    description: Text = ""
    examples: Annotated[list[Text], one_or_many] = []
    input_schema: WrittenSchema | None = None
    output_schema: WrittenSchema | None = None
    timeout_ms: Positive | None = None
    retry_policy: RetryPolicy | None = None
    fallback: CapabilityName | None = None
    at_most_once: bool = False
    exclusive: bool = False
    #: What an attempt reserves of a budget, and of its agent's quota.
    max_cost_usd: Dollars | None = None
    max_tokens: Count | None = None
    #: The MCP tool or the A2A skill that it stands for, spelt as its server spells it.
    remote_name: Annotated[Text, Field(max_length=256)] = ""

    @model_validator(mode="before")
    @classmethod
    def _blank_is_not_false(cls, given: Any) -> Any:
        """`at_most_once:` with no value must not overrule what a server says."""
        if isinstance(given, dict) and given.get("at_most_once", False) is None:
            return {key: value for key, value in given.items() if key != "at_most_once"}
        return given


class Header(Model):
    """A literal value, or the name of a variable that the worker reads."""

    env: str | None = None
    value: Text | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.env is None) == (self.value is None):
            raise ValueError(f"should be text, or {{env: {SECRET_PREFIX}NAME}}")
        if self.env is not None and not re.fullmatch(rf"{SECRET_PREFIX}\w+", self.env):
            raise ValueError(f"a header may only read a variable that starts with {SECRET_PREFIX}")
        if self.value is not None and not (self.value.isascii() and self.value.isprintable()):
            raise ValueError("a header's value should be one line of ASCII")
        return self


def _or_just(key: str) -> BeforeValidator:
    def _from_one_value(given: object) -> object:
        return given if isinstance(given, dict | Model) else {key: given}

    return BeforeValidator(_from_one_value)


class Card(Model):
    synonyms = {"display_name": "name"}

    agent_id: Name
    name: Text = ""
    description: Text = ""
    version: Text = ""
    protocol: Literal["http", "envelope", "a2a", "mcp", "openai", "python"] = "http"
    endpoint: Url | None = None
    #: An MCP server that its worker starts. The command is that worker's, and is never stored.
    stdio: bool = False
    headers: dict[str, Annotated[Header, _or_just("value")]] = {}
    model: Annotated[Text, Field(max_length=200)] = ""
    instructions: Text = ""
    #: More fields for the body of each request.
    model_options: JsonObject = {}
    capabilities: Annotated[list[Annotated[Capability, _or_just("name")]], one_or_many] = []
    input_schema: WrittenSchema | None = None
    output_schema: WrittenSchema | None = None
    timeout_ms: Positive = 60_000
    priority: Integer = 0
    #: It gets only the work that a route, a rollout or a comparison sends it.
    standby: bool = False
    max_concurrency: Positive | None = None
    #: How many attempts share one instance of a Python agent's class, in a worker.
    attempts_per_process: Positive = 1
    rate_limit: Text | None = None
    quota: Name | None = None
    retry_policy: RetryPolicy | None = None
    circuit_breaker: BreakerPolicy | None = None
    heartbeat_ms: Positive = 30_000
    may_call: Patterns = []
    subscribes: Patterns = []
    scopes: Annotated[list[Name], one_or_many] = []
    context_budget: Count | None = None
    context_keys: Annotated[list[Text], one_or_many] = []
    #: Of what its server lists, the capabilities to take; by default, all.
    only: Patterns | None = None
    #: How often its worker asks the server for that list.
    refresh_ms: Annotated[Positive, Field(ge=100)] = 5000
    #: That list as it last stood. Reach writes this, and `capabilities` overrules it.
    discovered: list[Capability] | None = None

    @field_validator("protocol", mode="before")
    @classmethod
    def _any_case(cls, protocol: Any) -> Any:
        return protocol.lower() if isinstance(protocol, str) else protocol

    @field_validator("only", "discovered")
    @classmethod
    def _needs_a_list(cls, given: object, info: ValidationInfo) -> object:
        if given is not None and info.data.get("protocol") not in _LISTING_PROTOCOLS:
            raise ValueError(f"is for an agent that lists its own capabilities: {' or '.join(_LISTING_PROTOCOLS)}")
        return given

    @field_validator(*MODEL_FIELDS)
    @classmethod
    def _needs_a_model(cls, given: object, info: ValidationInfo) -> object:
        if given and info.data.get("protocol") != "openai":
            raise ValueError("is for an agent with `protocol: openai`")
        return given

    @field_validator("attempts_per_process")
    @classmethod
    def _needs_a_class(cls, given: int, info: ValidationInfo) -> int:
        if given != 1 and info.data.get("protocol") != "python":
            raise ValueError("is for a Python agent's class; give a remote agent's worker --concurrency")
        return given

    @field_validator("rate_limit")
    @classmethod
    def _check_rate(cls, rate: str | None) -> str | None:
        if rate is not None and not read_rate(rate):
            raise ValueError("should be a rate above zero, such as 5/s, 100/m, 1000/h or 5000/d")
        return rate

    @field_validator("headers", mode="before")
    @classmethod
    def _each_once(cls, headers: object) -> object:
        return distinct_in_any_case(headers)

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, Header]) -> dict[str, Header]:
        for name, header in headers.items():
            if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or name.lower() in _OWN_HEADERS:
                raise ValueError(f"a card cannot set the header {name!r}")
            if name.lower() in _CREDENTIAL_HEADERS and header.env is None:
                raise ValueError(f"{name} would be stored; write {name}: {{env: {SECRET_PREFIX}NAME}}")
        return headers

    @property
    def call_interval_ms(self) -> float | None:
        """The time between two calls under `rate_limit`."""
        rate = read_rate(self.rate_limit)
        return rate.window_ms / rate.most if rate else None

    @property
    def is_remote(self) -> bool:
        """It has an endpoint, so any worker can serve it."""
        return self.protocol != "python" and not self.stdio

    @property
    def worker_arguments(self) -> str:
        """For advice on how to run `reach worker`."""
        if self.protocol == "python":
            return "module:AgentClass"
        return f"--agent {self.agent_id}" + " --mcp 'COMMAND'" * self.stdio

    @property
    def is_discovered(self) -> bool:
        """Whether Reach asks the agent's server for its capabilities."""
        return self.protocol in _LISTING_PROTOCOLS

    def completed(self) -> Self:
        """The card with `discovered` merged into `capabilities`. Fields written on the card override the server's."""
        if self.discovered is None:
            return self
        own_schemas = {name: None for name in ("input_schema", "output_schema") if getattr(self, name)}
        listed = {each.name: each.model_copy(update=own_schemas) for each in self.discovered}
        unheard_of = Capability.model_construct(name="", at_most_once=True)
        written = [
            listed.pop(each.name, unheard_of).model_copy(
                update={key: getattr(each, key) for key in each.model_fields_set}
            )
            for each in self.capabilities
        ]
        return self.model_copy(update={"capabilities": [*written, *listed.values()]})


class _ControlCard(Card):
    protocol: Literal["control"]  # type: ignore[assignment]


#: For webhooks and envelope messages. The waits double, so the last try comes about a day after the first.
DELIVERY = RetryPolicy(max_retries=17, backoff_base_ms=1000)
#: The system task, and the step, that finds out what a free-text task should run.
PLANNING = "reach.plan"

CONTROL: Card = _ControlCard.model_construct(
    agent_id="reach.control",
    protocol="control",
    circuit_breaker=BreakerPolicy(failure_threshold=10**12),
    capabilities=[
        Capability(name=PLANNING),
        Capability(name="reach.summary"),
        Capability(name="reach.webhook", timeout_ms=15_000, retry_policy=DELIVERY),
    ],
)
"""The control pool is an agent too. Its capabilities are the system tasks, which so get leases and retries."""
