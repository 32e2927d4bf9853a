"""The fleet: every card, route, workflow, schedule and policy."""

from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from reach_routing.common.fields import (
    CapabilityName,
    Count,
    Model,
    Name,
    Positive,
    Text,
    Url,
    Weight,
    distinct_in_any_case,
    one_or_many,
)
from reach_routing.model.cards import Card
from reach_routing.model.policies import BreakerPolicy, RetryPolicy
from reach_routing.model.quotas import Quota
from reach_routing.model.schedules import Schedule
from reach_routing.model.tenants import Tenant, TenantName
from reach_routing.model.usage import Price
from reach_routing.model.workflows import Cel, Workflow


def _equal_weights(targets: object) -> object:
    names = [targets] if isinstance(targets, str) else targets
    return dict.fromkeys(names, 1) if isinstance(names, list) and all(isinstance(n, str) for n in names) else targets


class Route(Model):
    synonyms = {"intent": "capability"}

    capability: CapabilityName
    when: Cel | None = None
    targets: Annotated[dict[Name, Weight], BeforeValidator(_equal_weights), Field(min_length=1)]
    fallback: Annotated[list[Name], one_or_many] = []
    #: By default a 4xx goes to the fallbacks, and an agent's no does not.
    fallback_on_refusal: bool | None = None
    adaptive: bool = False
    timeout_ms: Positive | None = None
    retry_policy: RetryPolicy | None = None

    @property
    def agents(self) -> set[str]:
        return {*self.targets, *self.fallback}

    @property
    def weighted(self) -> set[str]:
        """The targets that can win its draw."""
        return {agent_id for agent_id, weight in self.targets.items() if weight}


class Routing(Model):
    fuzzy: bool = False
    semantic: bool = False
    default_agent: Name | None = None
    max_wait_ms: Count = 3_600_000


class HandoverPolicy(Model):
    notify_url: Url | None = None
    expires_ms: Positive | None = None


class Fleet(Model):
    retry_policy: RetryPolicy = RetryPolicy()
    circuit_breaker: BreakerPolicy = BreakerPolicy()
    routing: Routing = Routing()
    agents: list[Card] = []
    aliases: dict[CapabilityName, CapabilityName] = {}
    routes: list[Route] = []
    handover: HandoverPolicy = HandoverPolicy()
    workflows: dict[Name, Workflow] = {}
    tenants: dict[TenantName, Tenant] = {}
    quotas: dict[Name, Quota] = {}
    prices: dict[Text, Price] = {}
    schedules: dict[Name, Schedule] = {}

    @field_validator("aliases", "prices", mode="before")
    @classmethod
    def _each_once(cls, given: object) -> object:
        return distinct_in_any_case(given)
