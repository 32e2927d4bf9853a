"""One task in full, for a person: its graph, where its time went, and why. Bounded, however large the task is."""

from collections import Counter
from dataclasses import asdict

from reach_routing.common.errors import ignoring
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.model.event_text import sentence
from reach_routing.model.plans import Node
from reach_routing.model.spans import WAITS, Span, spans
from reach_routing.model.usage import MICROS
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView
from reach_tasks.lifecycle import reading

MOST_SPANS, MOST_EVENTS, MOST_EDITS, MOST_CALLS = 200, 400, 5, 20
#: However many spans there are, this many of each kind and outcome are shown.
_FEWEST_ALIKE = 5
#: Events that add nothing to the spans.
_ROUTINE = ("started", "succeeded", "rerouting", "checkpoint")


def trace(ledger: Ledger, task_id: str, caller: Caller) -> Object:
    task = reading.open_task(ledger, task_id, caller)
    retries = task.state.round  # read first, so that it is no later than the document
    document = ledger.reads.document_of(task)
    if not task.copy:  # again, so that its plan is no older than the document
        task = reading.open_task(ledger, task_id, caller)
    events = reading.events_of(task)
    every_span = spans(events)
    shown = _most_useful(every_span)
    hidden = {span.step_id for span in every_span} - {span.step_id for span in shown}
    notable = [event for event in events if event["type"] not in _ROUTINE or event.get("error")]
    listed = [event for event in notable if event["step_id"] not in hidden][-MOST_EVENTS:]
    handovers = _open_handovers(events)
    edits = list({event["step_id"]: event for event in events if event.get("edited")}.values())
    state, now = task.state, ledger.server.now_ms()
    return {
        "task": document,
        "request": task.text("request"),
        "params": task.params(""),
        "metadata": task.metadata,
        "session_id": task.session_id,
        "owner": task.head.owner,
        "caller_id": state.caller,
        **_calls(task, caller),
        "starts_at": state.start_at if (state.start_at or 0) > now and not state.is_final else None,
        "budget_usd": state.budget and state.budget / MICROS,
        "graph": [_node(node) for node in task.plan.steps.values()],
        "spans": [asdict(span) for span in shown],
        "spans_left_out": len(every_span) - len(shown),
        "unstarted_left_out": sum(span.kind == "queue" for span in every_span)
        - sum(span.kind == "queue" for span in shown),
        "events": [event | {"sentence": asdict(sentence(event))} for event in listed],
        "events_left_out": len(notable) - len(listed),
        "handovers": handovers[:MOST_SPANS],
        "handovers_left_out": len(handovers[MOST_SPANS:]),
        "edits": _edits(task, edits[:MOST_EDITS]),
        "edits_left_out": len(edits[MOST_EDITS:]),
        "retries": retries,
        "stopped": state.stopped and state.stopped.error.model_dump(),
        "has_stream": state.stream_bytes is not None,
        "now": now,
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


def _calls(task: TaskView, caller: Caller) -> Object:
    """Each step's latest calls. A field is named `call:STEP:NUMBER`."""
    names = sorted(task.named("call:"), key=lambda name: (-int(name.rpartition(":")[2]), name))
    rows = []
    for call_id in filter(None, task.stored_fields([f"call:{name}" for name in names[:MOST_CALLS]])):
        with ignoring("task_not_found", "store_unavailable"):  # expired, another owner's, or in an archive that is down
            call = reading.open_task(task.ledger, call_id, caller)
            shown = {"name": call.head.name, "status": call.state.status.value, "step_id": call.state.caller_step}
            rows.append({"task_id": call_id} | shown)
    return {"calls": rows, "calls_left_out": len(names) - len(rows) if rows else 0}


def _edits(task: TaskView, decisions: list[Object]) -> list[Object]:
    params = {step.id: task.shown(step) for step in task.steps([event["step_id"] for event in decisions])}
    return [
        {name: event[name] for name in ("step_id", "by", "edited")} | {"params": params[event["step_id"]]}
        for event in decisions
        if event["step_id"] in params
    ]


def _most_useful(found: list[Span]) -> list[Span]:
    """Up to `MOST_SPANS`, in order. It prefers a few of each kind, then failures and handovers, then running ones."""
    seen, ranks = Counter[tuple[str, str | None]](), []
    for span in found:
        seen[span.kind, span.outcome] += 1
        is_common, is_routine = seen[span.kind, span.outcome] > _FEWEST_ALIKE, span.outcome in ("success", *WAITS)
        ranks.append((is_common, span.kind == "queue", is_routine, span.kind == "attempt" and not span.outcome))
    return [found[index] for index in sorted(sorted(range(len(found)), key=ranks.__getitem__)[:MOST_SPANS])]


def _open_handovers(events: list[Object]) -> list[Object]:
    latest = {event["step_id"]: event for event in events if event["step_id"]}
    return [
        {name: event[name] for name in ("handover_id", "step_id", "reason")}
        for event in latest.values()
        if event["type"] == "handed_over"
    ]
