"""A provider's limits, which every card that names the quota shares."""

from typing import Self

from pydantic import field_validator, model_validator

from reach_routing.common.fields import Model, Positive, Text
from reach_routing.common.rates import Rate, read_rate


class Quota(Model):
    requests: Text | None = None
    tokens: Text | None = None
    max_concurrency: Positive | None = None

    @field_validator("requests", "tokens")
    @classmethod
    def _check_rate(cls, written: str | None) -> str | None:
        if written is not None and not ((rate := read_rate(written)) and rate.most % 1 == 0 and rate.most <= 10**12):
            raise ValueError("should be a whole number above zero for a period, such as 5/s, 500/m, 1000/h or 5000/d")
        return written

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not (self.requests or self.tokens or self.max_concurrency):
            raise ValueError("should have at least one of requests, tokens and max_concurrency")
        return self

    @property
    def request_rate(self) -> Rate | None:
        return read_rate(self.requests)

    @property
    def token_rate(self) -> Rate | None:
        return read_rate(self.tokens)
