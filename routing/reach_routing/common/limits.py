"""How large things may be. Each limit is a setting, `REACH_` and its name in capitals."""

from pydantic import BaseModel, PositiveInt

from reach_routing.common.errors import ReachError

MIB = 1024 * 1024

#: How much of its chunks' JSON a task keeps.
MOST_STREAM_BYTES = 4 * 2**20


class Limits(BaseModel, defer_build=True):
    max_payload_bytes: PositiveInt = MIB
    max_gather_bytes: PositiveInt = 16 * MIB
    max_file_bytes: PositiveInt = 1024 * MIB
    max_depth: PositiveInt = 64
    max_steps: PositiveInt = 1000
    max_items: PositiveInt = 10_000
    max_fan_out_steps: PositiveInt = 100_000
    max_fleet_bytes: PositiveInt = 4 * MIB
    max_hops: PositiveInt = 5
    max_request_chars: PositiveInt = 32_000

    def __hash__(self) -> int:
        return id(self)

    def refusal(self, limit: str, what: str) -> ReachError:
        unit = limit.rpartition("_")[2].replace("depth", "levels of nesting").replace("chars", "characters")
        return ReachError(
            "too_large", f"{what}: over the limit of {getattr(self, limit):,} {unit} (REACH_{limit.upper()})"
        )

    def check(self, limit: str, amount: int, what: str) -> None:
        if amount > getattr(self, limit):
            raise self.refusal(limit, what)
