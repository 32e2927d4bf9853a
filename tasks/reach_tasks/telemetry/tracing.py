"""One trace from the producer's span, through every attempt, into the agent.

A task keeps the W3C `traceparent` of the span that it hangs under. An attempt's span has its lease for an id, so any
process can name it, and whichever ends the attempt exports it. OpenTelemetry is imported only if its variables ask
for an exporter, or the user's program has imported it already.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from reach_routing.common.payload import Object

if TYPE_CHECKING:
    from reach_routing.model.outcomes import Outcome
    from reach_routing.model.steps import Step
    from reach_tasks.ledger.records import Head, Progress, TaskView
    from reach_tasks.telemetry.exporting import Exporter

T = TypeVar("T")
TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
_LEASE = re.compile(r"(?:^|,)\s*reach=([0-9a-f]{16})\s*(?:,|$)")
_DESTINATIONS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")
_starting = threading.Lock()


# Carrying a trace on


def under(traceparent: str | None) -> Object:
    """The part of a `Head` that hangs its task under this span; nothing for a header that is not valid."""
    match = TRACEPARENT.fullmatch(traceparent or "")
    return {"trace_id": match[1], "traceparent": traceparent} if match else {}


def of_producer() -> Object:
    """The same for the program's current span. With none, a new trace, whose root span is the submission."""
    if span := current():
        return under(span)
    trace_id = os.urandom(16).hex()
    if exporter := _exporter():
        return under(f"00-{trace_id}-{trace_id[:16]}-{exporter.samples(trace_id, None):02x}")
    return {"trace_id": trace_id}


def current() -> str | None:
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry.trace import get_current_span

    span = get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span.is_valid else None


def of_attempt(head: "Head", lease: str | None) -> str:
    """An attempt's `traceparent`. Its flag tells the agent whether the span is kept."""
    if exporter := _exporter():
        sampled = exporter.samples(head.trace_id, head.traceparent)
    else:
        sampled = not head.traceparent or int(head.traceparent[-2:], 16) % 2 == 1
    return f"00-{head.trace_id}-{lease}-{sampled:02x}"


def headers(traceparent: str) -> dict[str, str]:
    """An instrumented agent puts its own span in `traceparent`, and passes `tracestate` on as it came."""
    return {"traceparent": traceparent, "tracestate": f"reach={traceparent.split('-')[2]}"}


def caller_in(received: Mapping[str, str]) -> str | None:
    """A request's `traceparent`, or that of the attempt which its `tracestate` names."""
    match = TRACEPARENT.fullmatch(received.get("traceparent", ""))
    return match and f"00-{match[1]}-{lease_in(received) or match[2]}-{match[3]}"


def lease_in(received: Mapping[str, str]) -> str | None:
    match = _LEASE.search(received.get("tracestate", ""))
    return match and match[1]


def run_under(traceparent: str, job: Callable[..., T], *args: object) -> T:
    """Run a Python agent's tool with its attempt as the current span. Call it in a context of its own."""
    if "opentelemetry.trace" in sys.modules and under(traceparent):
        from opentelemetry.context import attach
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        attach(TraceContextTextMapPropagator().extract(headers(traceparent)))
    return job(*args)


# Exporting spans


def submitted(task: "TaskView", began_ns: int) -> None:
    """Exports the root span, if `of_producer` began a trace for this task."""
    if _is_configured() and not current() and (exporter := _exporter()):
        name, trace_id, times = f"submit {task.head.name}", task.head.trace_id, (began_ns, time.time_ns())
        exporter.export(name, "PRODUCER", trace_id, trace_id[:16], None, times, {"reach.task_id": task.id})


def attempt_ended(progress: "Progress", step: "Step", outcome: "Outcome", agent_ms: float | None) -> None:
    """Ids, times and Reach's own codes: never params, a result or an agent's words."""
    if not (exporter := _exporter()) or outcome.kind == "deferred":
        return
    task, started_at = progress.task, step.started_at or progress.now
    if progress.recorded:
        ending, error = (
            outcome.kind.value,
            None if outcome.kind in ("success", "handover", "suspended") else outcome.code,
        )
    elif task.state.stopped and agent_ms is not None:  # its worker has cut it off
        ending, error = "stopped", task.state.stopped.error.code
    else:
        return  # another process has ended it
    attributes: Object = {
        "reach.task_id": task.id,
        "reach.step_id": step.id,
        "reach.agent_id": step.agent or "",
        "reach.attempt": step.attempts,
        "reach.outcome": ending,
        "reach.queue_wait_ms": max(started_at - (step.queued_at or started_at), 0),
    }
    # Redis's clock, from the claim to the finish: it is the same whichever process tells of the attempt.
    times = (started_at * 1_000_000, (max(progress.now, started_at) + 1) * 1_000_000)
    head, name = task.head, step.capability or step.id
    exporter.export(name, "CLIENT", head.trace_id, step.lease or "", head.traceparent, times, attributes, error)


def flush() -> None:
    """For a process that ends by a signal, and so runs no exit handlers."""
    if exporter := _exporter():
        exporter.flush()


def _exporter() -> "Exporter | None":
    if not _is_configured():
        return None
    with _starting:
        return _start()


@cache
def _is_configured() -> bool:
    def says(name: str, word: str) -> bool:
        return os.environ.get(name, "").strip().lower() == word

    is_off = says("OTEL_SDK_DISABLED", "true") or says("OTEL_TRACES_EXPORTER", "none")
    return any(map(os.environ.get, _DESTINATIONS)) and not is_off


@cache
def _start() -> "Exporter | None":
    """Tasks matter more than their traces, so a bad setting only stops the export."""
    import logging

    try:
        from reach_tasks.telemetry.exporting import Exporter

        return Exporter()
    except Exception as error:  # exporters raise whatever they like
        advice = "; install agent-reach-celery[otel]" if isinstance(error, ImportError) else ""
        logging.getLogger("reach").warning("Reach exports no traces: %s%s", error, advice)
        return None
