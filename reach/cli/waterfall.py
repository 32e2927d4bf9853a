"""`reach trace`: where a task's time went."""

import re
import time
from collections import Counter

from rich.text import Text

from reach.terminal import cell, console, safe, say, table
from reach_routing.common.durations import duration
from reach_routing.common.payload import Object
from reach_routing.model.event_text import sentence
from reach_routing.model.spans import WAITS, Span, spans

_MOST_ITEMS = 12


def show_trace(document: Object, events: list[Object]) -> None:
    began = events[0]["at"]
    ended = max(document["ended_at"] or max(int(time.time() * 1000), events[-1]["at"]), began + 1)
    title = (f"  {safe(document['name'])}  {duration(ended - began)}  ", (f"task {document['task_id']}", "dim"))
    console().print(Text.assemble(cell(document["status"]), *title))
    shown, hidden = _without_most_items(spans(events))
    width = max(12, min(40, console().width - 66 - max((len(span.step_id) for span in shown), default=0)))
    rows = [
        [
            span.step_id,
            "a person" if span.kind == "person" else span.agent_id,
            span.attempt,
            duration(span.started_at - span.queued_at) if span.attempt and span.started_at else None,
            duration(
                span.agent_ms if span.kind not in ("person", "wait") else (span.ended_at or ended) - span.queued_at
            ),
            _bar(span, began, ended, width),
            Text(span.outcome or ("waiting" if span.kind != "attempt" else "running"), _colour(span)),
        ]
        for span in shown
    ]
    console().print(table(["Step", "Agent", "Try", "Queue", "Work", "░ queue █ agent"[: width + 3], "Outcome"], rows))
    if hidden:
        say(f"… and {hidden} more that did not fail; --json has them all.", "dim")
    _show_story(events, shown, began)


def _without_most_items(found: list[Span]) -> tuple[list[Span], int]:
    seen: Counter[str] = Counter()
    shown = []
    for span in found:
        group = re.split(r"[\[@]", span.step_id)[0]
        seen[group] += group != span.step_id
        if seen[group] <= _MOST_ITEMS or span.outcome not in ("success", None, *WAITS):
            shown.append(span)
    return shown, len(found) - len(shown)


def _colour(span: Span) -> str:
    colours = {"success": "green", None: "cyan"} | dict.fromkeys(WAITS, "yellow")
    return "magenta" if span.kind == "person" else colours.get(span.outcome, "red")


def _bar(span: Span, began: int, ended: int, width: int) -> Text:
    def column(at: int) -> int:
        return min(max((at - began) * width // (ended - began), 0), width - 1)

    queued, last = column(span.queued_at), column(span.ended_at or ended)
    started = column(span.started_at) if span.started_at else last + 1
    return Text.assemble(" " * queued, ("░" * (started - queued), "dim"), ("█" * (last + 1 - started), _colour(span)))


def _show_story(events: list[Object], shown: list[Span], began: int) -> None:
    """What the bars cannot say: why each agent was chosen, and what went wrong."""
    steps = {span.step_id for span in shown}
    notes = [(span.ended_at or span.queued_at, 0, span.step_id, span.note) for span in shown if span.note]
    notes += [(span.started_at or 0, 0, span.step_id, _stored(span)) for span in shown if span.checkpoints]
    for event in events:
        if (text := _note(event)) and (event["type"] != "routed" or event["step_id"] in steps):
            notes.append((event["at"], event["id"], event["step_id"] or "task", text))
    if notes:
        say()
        console().print(
            table(
                ["At", "Step", "What happened"],
                [[f"+{duration(at - began)}", step, text] for at, _, step, text in sorted(notes)],
            )
        )


def _stored(span: Span) -> str:
    return f"attempt {span.attempt} stored {span.checkpoints:,} checkpoint{'s' * (span.checkpoints != 1)}"


def _note(event: Object) -> str | None:
    """None for an event that the bars, or their own notes, already show."""
    match event["type"]:
        case "routed" if event["lost"] or event.get("waits"):
            return str(sentence(event))
        case "rescued" | "waiting_for_turn" | "skipped" | "progress" | "planned" | "feedback" | "reopened":
            return str(sentence(event))
        case "signalled" | "asked" | "call_handed_over" | "call_handover_closed":
            return str(sentence(event))
        case "stopped" | "failed" if event.get("outcome") in (None, "success"):
            cause = event["error"]["message"]
            told = cause.startswith("attempt ")  # each attempt has its own line
            return f"{sentence(event)}: {event['error']['code']}: {'no agent is left to try' if told else cause}"[:300]
        case "forwarded" | "published":
            return str(sentence(event))
    return None
