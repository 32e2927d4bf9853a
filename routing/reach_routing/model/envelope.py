"""The message of `protocol: envelope`, the same in both directions."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from reach_routing.common.fields import CapabilityName, Count, Model
from reach_routing.model.schemas import DRAFT

Id = Annotated[str, Field(min_length=1, max_length=512)]
_NEEDED = {
    "request": ("message_id", "target_capability"),
    "event": ("message_id", "target_capability"),
    "response": ("correlation_id",),
    "heartbeat": (),
}


class Event(Model):
    """What an attempt publishes."""

    name: CapabilityName
    payload: dict[str, Any] = Field(default_factory=dict)
    #: Tells it from the step's other events of this name. By default, its payload does.
    key: Id | None = None


class Envelope(Model):
    message_type: Literal["request", "response", "event", "heartbeat"]
    message_id: Id | None = None
    protocol_version: Literal["1.0"] = "1.0"
    timestamp: str | float | None = None
    sender_id: Id | None = None
    target_capability: CapabilityName | None = None
    reply_to: str | None = None
    correlation_id: Id | None = None
    payload: dict[str, Any] = Field(default_factory=dict)
    idempotency_key: Id | None = None
    max_hop: Count | None = None

    @model_validator(mode="after")
    def _has_what_its_type_needs(self) -> Self:
        for name in _NEEDED[self.message_type]:
            if getattr(self, name) is None:
                raise ValueError(f"a {self.message_type} needs {name}")
        return self

    @classmethod
    def published_schema(cls) -> dict[str, Any]:
        needs = [
            {"if": {"properties": {"message_type": {"const": kind}}}, "then": {"required": list(names)}}
            for kind, names in _NEEDED.items()
        ]
        return {"$schema": DRAFT, **cls.model_json_schema(), "allOf": needs}
