"""What a step can be suspended for, and how much it may keep meanwhile."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from reach_routing.common.errors import ReachError
from reach_routing.common.fields import Count, JsonObject, Model
from reach_routing.common.limits import MIB

MOST_CHECKPOINTS, MOST_WAITS, MOST_SIGNALS = 1000, 10_000, 1000
#: For a step's checkpoints, for what its waits gave, and for a task's untaken signals.
MOST_JOURNAL_BYTES = 16 * MIB

WaitKind = Literal["time", "signal", "answer", "call"]


def _printable(name: str) -> str:
    if not name.isprintable():
        raise ValueError("should be printable text on one line")
    return name


SignalName = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
#: What an agent calls a checkpoint or a wait.
EntryName = Annotated[str, Field(min_length=1, max_length=1000)]


def too_many_checkpoints() -> ReachError:
    return ReachError("too_large", f"a step keeps at most {MOST_CHECKPOINTS:,} checkpoints, in 16 MiB")


class Suspension(Model):
    """An agent's request to be run again later. What its wait gave then comes with the call, under `id`."""

    synonyms = {"schema": "answer_schema"}

    id: EntryName
    sleep_ms: Count | None = None
    signal: SignalName | None = None
    question: Annotated[str, Field(min_length=1)] | None = None
    answer_schema: JsonObject | None = None
    timeout_ms: Count | None = None

    @model_validator(mode="after")
    def _waits_for_one_thing(self) -> Self:
        if [self.sleep_ms, self.signal, self.question].count(None) != 2:
            raise ValueError("needs one of sleep_ms, signal and question")
        return self


class CurrentWait(BaseModel, frozen=True):
    """Of a step that is suspended."""

    kind: WaitKind
    #: The signal's name, or the start of the question.
    name: str | None = None
    since: int
    ends_at: int | None = None
