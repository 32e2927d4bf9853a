"""What a tool returns to hand its step to another capability."""

from dataclasses import dataclass

from reach_routing.common.payload import Object


@dataclass(frozen=True)
class Forward:
    capability: str
    params: Object
