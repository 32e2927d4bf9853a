"""What an agent sends of a checkpoint that it makes, or replays."""

from typing import Annotated, Any

from pydantic import Field

from reach_routing.common.fields import Model
from reach_routing.common.limits import Limits
from reach_routing.common.payload import encode
from reach_routing.model.waits import MOST_CHECKPOINTS, EntryName

MOST_REJOINED = 200


class Checkpoint(Model):
    name: EntryName
    value: Any
    #: What else its work did, for a replay to do again. Reach does not read it.
    effects: dict[str, Any] = Field(default_factory=dict)
    #: The checkpoints that this attempt has replayed since it last stored one.
    replayed: Annotated[list[EntryName], Field(max_length=MOST_CHECKPOINTS, default_factory=list)]

    def entry(self, limits: Limits, code: str = "invalid_params") -> str:
        """As JSON text: what later attempts are sent under its name."""
        encode([self.name, *self.replayed], "the checkpoint's name", limits, code)
        value = encode(self.value, f"checkpoint {self.name}", limits, code)
        if not self.effects:
            return f'{{"value":{value}}}'
        return f'{{"value":{value},"effects":{encode(self.effects, "effects", limits, code, "max_gather_bytes")}}}'


class Rejoined(Model):
    """The nested calls that a replayed checkpoint had made."""

    idempotency_keys: Annotated[list[EntryName], Field(max_length=MOST_REJOINED)]
