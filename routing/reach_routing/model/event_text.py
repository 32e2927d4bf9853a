"""Each event in words, for the console, `reach trace`, and clients of MCP and A2A."""

from collections.abc import Sequence
from dataclasses import dataclass

from reach_routing.common.durations import duration
from reach_routing.common.payload import Object, dumps

_QUOTED = 300
_PLANNERS = {"matcher": "the matcher", "model": "the model", "cache": "a cached answer of the model"}
_DECISIONS = {"resume": "resumed", "complete": "completed", "reject": "rejected", "expire": "expired"}
_WAITS = {
    "throttled": "was throttled, which spends no retry",
    "busy": "found the agent still at work on this call, which spends no retry",
}
_WAKINGS = {"time": "woke up", "signal": "was signalled", "answer": "was answered", "call": "its call has ended"}
_AWAITED = {"time": "a time", "signal": "a signal", "answer": "an answer", "call": "a call"}
_FIXED = {
    "waiting_for_turn": "waits for an earlier task of its session",
    "deferred": "the agent will reply later",
    "released": "no limit holds it back any longer",
    "question_closed": "the question of a call below it is closed",
    "call_handover_closed": "the handover of a call below it is closed",
    "rescued": "its message was lost, and was sent again",
}


@dataclass(frozen=True)
class Sentence:
    """It starts in lower case, to follow a step's id. An event's `error` is not in it, and is shown beside it."""

    text: str
    details: Sequence[str] = ()

    def __str__(self) -> str:
        return "; ".join([self.text, *self.details])


def sentence(event: Object) -> Sentence:
    if event["type"] == "routed":
        return Sentence(_routed(event), [f"not {agent_id}: {why}" for agent_id, why in event["lost"].items()])
    if event["type"] == "planned":
        scores = [f"{each['capability']} {each['score']:.2f}" for each in event.get("scores", ())]
        return Sentence(f"planned by {_PLANNERS[event['by']]}", scores)
    return Sentence(_text(event))


def progress_text(event: Object) -> str:
    """What the agent reported, whole."""
    return event["data"] if isinstance(event["data"], str) else dumps(event["data"])


def waits_for(wait: Object) -> str:
    """The words that follow "waits", such as "for a signal: paid"."""
    return f"for {_AWAITED[wait['kind']]}" + (f": {wait['name']}" if wait.get("name") else "")


def _routed(event: Object) -> str:
    route = "" if event.get("route") is None else f" (route {event['route'] + 1})"
    if waits := event.get("waits"):
        return f"waits for {event['agent_id']}: {waits}{route}"
    return f"routed to {event['agent_id']}{'' if event['lost'] else ', the only candidate'}{route}"


def _text(event: Object) -> str:
    by = f" by {event['by']}" if event.get("by") else ""
    match kind := str(event["type"]):
        case "started":
            return f"started on {event['agent_id']}"
        case "progress":
            text = progress_text(event)
            return f"progress: {text[:_QUOTED]}{'…' * (len(text) > _QUOTED)}"
        case "retrying":
            attempt = f"attempt {event['attempt']}" if event.get("attempt") else "it"
            what = _WAITS.get(event.get("outcome", ""), "failed")
            return f"{attempt} {what}; the next try is in {duration(event['delay_ms'])}"
        case "rerouting" if event["agent_id"]:
            return f"left {event['agent_id']}"
        case "expanded":
            return f"became {event['size']:,} step{'s' * (event['size'] != 1)}"
        case "forwarded":
            return f"{event['agent_id']} forwarded it to {event['capability']}"
        case "published":
            return f"published {event['name']} to {event['subscribers']} subscriber{'s' * (event['subscribers'] != 1)}"
        case "round":
            return f"began round {event['round']}"
        case "handed_over":
            return f"waits for a person: {_words(event['reason'])}"
        case "decided":
            edited = f", who edited {', '.join(event['edited'])}" if event.get("edited") else ""
            return f"{_DECISIONS[event['decision']]}{by}{edited}"
        case "checkpoint":
            return f"stored the checkpoint {event['name']}"
        case "suspended":
            limit = event.get("ends_at") and duration(event["ends_at"] - event["at"])
            return (
                f"sleeps for {limit}"
                if event["kind"] == "time"
                else f"waits {waits_for(event)}" + f", at most {limit}" * bool(limit)
            )
        case "woken":
            return "its wait ran out" if event.get("timed_out") else f"{_WAKINGS[event['kind']]}{by}"
        case "signalled":
            return f"the signal {event['name']} was sent{by}"
        case "asked":
            return f"a call below it asks: {event['name']}"
        case "call_handed_over":
            return f"a call below it waits for a person: {_words(event['reason'])}"
        case "feedback":
            return f"rated {event['rating']}{by}"
        case "reopened":
            return f"retried{by}"
        case "task_ended":
            return f"the task ended: {_words(event['status'])}"
    return _FIXED.get(kind) or f"{_words(kind)}{by}"


def _words(name: str) -> str:
    return name.lower().replace("_", " ")
