"""How a task is going, in words for a client of either protocol."""

from reach_routing.common.payload import Object, dumps

_WORDS = {
    "started": "{step_id}: started on {agent_id}",
    "succeeded": "{step_id}: succeeded",
    "failed": "{step_id}: failed",
    "skipped": "{step_id}: skipped",
    "retrying": "{step_id}: will be tried again",
    "handed_over": "{step_id}: waits for a person",
}


def progress_of(event: Object) -> str | None:
    """None for an event that only an operator would care about."""
    if event["type"] == "progress":
        return event["data"] if isinstance(event["data"], str) else dumps(event["data"])
    return _WORDS[event["type"]].format_map(event) if event["type"] in _WORDS else None
