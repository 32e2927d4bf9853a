"""A task's events as spans of time: one for each attempt, and one for each wait on a person and each suspension."""

from dataclasses import dataclass

from reach_routing.common.payload import Object
from reach_routing.model.event_text import sentence

#: Outcomes that only say to come back later.
WAITS = ("throttled", "busy", "suspended", "woken")


@dataclass
class Span:
    step_id: str
    #: `attempt`, `person`, `wait` for a suspension, or `queue` for a step that no worker has started yet.
    kind: str
    agent_id: str | None
    queued_at: int
    started_at: int | None = None
    ended_at: int | None = None
    attempt: int | None = None
    agent_ms: float | None = None
    #: An attempt's outcome, or a person's decision; None while it lasts.
    outcome: str | None = None
    note: str = ""
    #: How many the attempt stored.
    checkpoints: int = 0


def spans(events: list[Object]) -> list[Span]:
    found: list[Span] = []
    current: dict[str, Span] = {}
    for event in events:
        step_id, at, kind = event["step_id"], event["at"], event["type"]
        span = current.get(step_id)
        if span and (event.get("outcome") or kind in ("decided", "failed", "terminated", "handed_over", "woken")):
            del current[step_id]
            _close(span, event)
        if kind == "routed" and span and span.kind == "queue":
            span.agent_id = event["agent_id"]
        elif kind == "routed":
            current[step_id] = Span(step_id, "queue", event["agent_id"], at)
            found.append(current[step_id])
        elif kind == "started":
            if not span:
                current[step_id] = span = Span(step_id, "queue", event["agent_id"], at - event["queue_wait_ms"])
                found.append(span)
            span.kind, span.started_at, span.attempt = "attempt", at, event["attempt"]
        elif kind == "checkpoint" and span:
            span.checkpoints += 1
        elif kind == "suspended":
            current[step_id] = Span(step_id, "wait", event["agent_id"], at, at, note=str(sentence(event)))
            found.append(current[step_id])
        elif kind == "handed_over":
            current[step_id] = Span(step_id, "person", None, at, at, note=event["reason"])
            found.append(current[step_id])
    return found


def _close(span: Span, event: Object) -> None:
    span.ended_at, span.agent_ms = event["at"], event.get("agent_ms")
    span.outcome = event.get("outcome") or event.get("decision") or event["type"]
    if event.get("reason") == "outcome_unknown":
        span.outcome = "unknown"
    elif span.outcome == "success" and event.get("error"):  # the agent answered, and the step's `require` refused that
        span.outcome = "unmet"
    if event["type"] == "decided":
        span.note = f"{span.note}: {sentence(event)}"
    elif event["type"] == "woken":
        span.note += f"; {sentence(event)}"
    elif error := event.get("error"):
        span.note = f"{error['code']}: {error['message']}"
    if event["type"] == "retrying":
        span.note += f"; {sentence(event)}"
