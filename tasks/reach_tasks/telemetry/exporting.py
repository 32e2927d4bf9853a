"""The OpenTelemetry SDK, set up from its standard variables. The provider is Reach's own, and never the global one."""

import os
import threading
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points, version

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class _GivenIds(IdGenerator, threading.local):
    """A span's ids were in use before it is exported, so the SDK may not make up its own."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class Exporter:
    def __init__(self) -> None:
        resource, self._ids = Resource.create(), _GivenIds()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "reach"}))
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        for destination in _destinations():
            self._provider.add_span_processor(BatchSpanProcessor(destination))
        self._tracer = self._provider.get_tracer("reach", version("agent-reach-celery"))

    def samples(self, trace_id: str, parent: str | None) -> bool:
        """The standard samplers look only at these two, so `export` will decide the same."""
        choice = self._provider.sampler.should_sample(_context(parent), int(trace_id, 16), "")
        return choice.decision is Decision.RECORD_AND_SAMPLE

    def export(
        self,
        name: str,
        kind: str,
        trace_id: str,
        span_id: str,
        parent: str | None,
        times_ns: tuple[int, int],
        attributes: Mapping[str, str | int],
        error: str | None = None,
    ) -> None:
        """A span that has ended. It is sent later, from another thread."""
        self._ids.trace, self._ids.span = int(trace_id, 16), int(span_id, 16)
        span = self._tracer.start_span(name, _context(parent), SpanKind[kind], attributes, start_time=times_ns[0])
        if error:
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR, error)
        span.end(times_ns[1])

    def flush(self) -> None:
        self._provider.force_flush()


def _context(traceparent: str | None) -> Context:
    return TraceContextTextMapPropagator().extract({"traceparent": traceparent} if traceparent else {}, Context())


def _destinations() -> Iterator[SpanExporter]:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = (protocol or "http/protobuf").strip().lower()
    installed = entry_points(group="opentelemetry_traces_exporter")
    for asked in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower().replace(" ", "").split(","):
        if asked == "otlp" and protocol not in _OTLP:
            raise ValueError(f"the OTLP protocol should be {' or '.join(_OTLP)}, not {protocol}")
        if (name := _OTLP[protocol] if asked == "otlp" else asked) not in installed.names:
            raise ValueError(f"the package opentelemetry-exporter-{name.replace('_', '-')} is not installed")
        yield installed[name].load()()
