"""`protocol: http`: POST the request, and read the reply, which may come after a stream of chunks."""

import json
from contextlib import aclosing
from functools import partial

import httpx

from reach_routing.common.limits import MOST_STREAM_BYTES
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks import sse
from reach_tasks.protocols.call import Call, Protocol
from reach_tasks.protocols.http_transport import Answer, longest_reply, post_to_agent, too_large
from reach_tasks.protocols.stream_writer import as_chunk


class Adapter(Protocol):
    def __call__(self, call: Call) -> Outcome:
        match post_to_agent(call, call.request(), partial(_read_events, call)):
            case Answer(status=202):
                return Outcome(Kind.DEFERRED)
            case Answer(body=body):
                return outcomes.of_body(body)
            case failure:
                return failure


async def _read_events(call: Call, response: httpx.Response) -> Answer | Outcome:
    """Events of any other name are left alone, as a server's keep-alives are."""
    async with aclosing(sse.events(response, longest_reply() + 6 * MOST_STREAM_BYTES)) as events:
        async for event in events:
            if event.event == "reply":
                return too_large() if len(body := event.data.encode()) > longest_reply() else Answer(200, body)
            if event.event == "reset":
                call.stream.reset()
            elif event.event == "chunk":
                try:
                    call.stream.add(as_chunk(json.loads(event.data)))
                except (ValueError, RecursionError):
                    return outcomes.invalid("the data of a `chunk` event is not JSON")
    return outcomes.unreachable("the connection was dropped: its events ended with no `reply`", connected=True)
