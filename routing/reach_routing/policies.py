"""How patient Reach is with an agent. A field that is not set falls through to the next level."""

from typing import Annotated, TypeVar

from pydantic import Field

from reach_routing.fields import Count, Model, Positive


class RetryPolicy(Model):
    max_retries: Count = 2
    backoff_base_ms: Count = 500
    retry_on_status: list[Annotated[int, Field(ge=400, le=599)]] = [500, 502, 503, 504]
    retry_on_timeout: bool = True


class BreakerPolicy(Model):
    failure_threshold: Positive = 5
    open_timeout_ms: Positive = 30_000
    half_open_max_calls: Positive = 2


Policy = TypeVar("Policy", RetryPolicy, BreakerPolicy)


def layered(base: Policy, *overrides: Policy | None) -> Policy:
    """`base`, with whatever each later policy sets."""
    for override in overrides:
        if override is not None:
            base = base.model_copy(update={name: getattr(override, name) for name in override.model_fields_set})
    return base
