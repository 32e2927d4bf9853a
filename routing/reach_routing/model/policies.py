"""Retry and circuit breaker policies. A field that is not set falls through to the next level."""

from typing import Annotated, Any, TypeVar

from pydantic import Field, model_validator

from reach_routing.common.fields import Count, Model, Positive


class _Layer(Model):
    @model_validator(mode="before")
    @classmethod
    def _blank_is_not_set(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


class RetryPolicy(_Layer):
    max_retries: Count = 2
    backoff_base_ms: Count = 500
    retry_on_status: list[Annotated[int, Field(ge=400, le=599)]] = [500, 502, 503, 504, 529]
    retry_on_timeout: bool = True


class BreakerPolicy(_Layer):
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
