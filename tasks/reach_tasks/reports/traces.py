"""One task in full, for a person: its graph, where its time went, and why. Bounded, however large the task is."""

from dataclasses import asdict

from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.model.event_text import sentence
from reach_routing.model.plans import Node
from reach_routing.model.spans import WAITS, Span, spans
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle import reading

MOST_SPANS, MOST_EVENTS = 200, 400
#: The spans say all that there is to say of these.
_ROUTINE = ("started", "succeeded", "rerouting", "checkpoint")


def trace(ledger: Ledger, task_id: str, caller: Caller) -> Object:
    document, events = reading.get_task(ledger, task_id), reading.events(ledger, task_id)
    task = reading.owned(ledger, task_id, caller)  # read last, so that its plan is no older than the document
    every_span = spans(events)
    shown = _most_telling(every_span)
    hidden = {span.step_id for span in every_span} - {span.step_id for span in shown}
    told = [
        event
        for event in events
        if event["step_id"] not in hidden and (event["type"] not in _ROUTINE or event.get("error"))
    ]
    return {
        "task": document,
        "request": task.text("request"),
        "params": task.params(""),
        "metadata": task.metadata,
        "session_id": task.session_id,
        "owner": task.head.owner,
        "graph": [_node(node) for node in task.plan.steps.values()],
        "spans": [asdict(span) for span in shown],
        "spans_left_out": len(every_span) - len(shown),
        "events": [event | {"sentence": asdict(sentence(event))} for event in told[-MOST_EVENTS:]],
        "events_left_out": max(len(told) - MOST_EVENTS, 0),
        "handovers": _open_handovers(events),
        "has_stream": task.state.stream_bytes is not None,
        "now": ledger.server.now_ms(),
    }


def _node(node: Node) -> Object:
    spec = node.spec
    return {
        "step_id": spec.id,
        "name": spec.title,
        "depends_on": spec.depends_on,
        "approval": spec.approval,
        "repeat": spec.repeat and spec.repeat.written(),
    }


def _most_telling(found: list[Span]) -> list[Span]:
    """What failed or waits for a person is kept first, then what runs, then what is queued. The order stays."""

    def dullness(index: int) -> tuple[bool, bool, bool]:
        span = found[index]
        is_routine = span.outcome in ("success", *WAITS)
        return is_routine, span.kind == "queue", span.kind == "attempt" and span.outcome is None

    return [found[index] for index in sorted(sorted(range(len(found)), key=dullness)[:MOST_SPANS])]


def _open_handovers(events: list[Object]) -> list[Object]:
    latest = {event["step_id"]: event for event in events if event["step_id"]}
    return [
        {name: event[name] for name in ("handover_id", "step_id", "reason")}
        for event in latest.values()
        if event["type"] == "handed_over"
    ][:MOST_SPANS]
