"""What rollouts and adaptive routes learn from: how an attempt went, and what its task's owner thought of it."""

from typing import Literal, NamedTuple

from reach_routing.model.outcomes import Kind, Outcome

Signal = Literal["success", "error", "invalid_result", "handover", "good", "bad"]
#: Outcomes that say nothing of how well an agent does a step.
NO_ANSWER = (Kind.THROTTLED, Kind.BUSY, Kind.UNSERVED, Kind.LOST, Kind.DEFERRED, Kind.SUSPENDED)


class Observation(NamedTuple):
    capability: str
    agent_id: str
    signal: Signal
    #: The rollout and the stage whose draw sent the step to this agent.
    trial: tuple[str, int] | None = None
    agent_ms: float = 0
    at: int = 0
    cost_micros: int = 0

    @property
    def is_feedback(self) -> bool:
        return self.signal in ("good", "bad")


class Recent(NamedTuple):
    """One of an agent's latest attempts, retries and fallbacks included."""

    succeeded: bool
    at: int
    agent_ms: float = 0


def signal_of(outcome: Outcome) -> Signal:
    if outcome.kind is Kind.SUCCESS:
        return "success"
    if outcome.kind is Kind.HANDOVER:
        return "handover"
    return "invalid_result" if outcome.code == "invalid_result" else "error"
