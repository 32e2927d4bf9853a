"""How a task is going, for a client of either protocol."""

from reach_routing.common.payload import Object
from reach_routing.model.event_text import progress_text, sentence

_REPORTED = ("started", "succeeded", "failed", "skipped", "retrying", "handed_over", "suspended")


def progress_of(event: Object) -> str | None:
    """None for an event that only an operator would care about."""
    if event["type"] == "progress":
        return progress_text(event)
    return f"{event['step_id']}: {sentence(event)}" if event["type"] in _REPORTED else None
