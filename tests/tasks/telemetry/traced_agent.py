"""A Python agent with OpenTelemetry of its own."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from reach import Agent, Context, tool

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))


class Thinker(Agent):
    name = "thinker"
    may_call = ["ask"]

    @tool
    async def think(self, ctx: Context) -> dict:
        with provider.get_tracer("own").start_as_current_span("thinking"):
            return await ctx.call_async("ask", {})
