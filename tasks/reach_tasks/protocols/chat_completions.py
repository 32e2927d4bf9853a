"""One call to an OpenAI-compatible server, for `protocol: openai` and for Reach's own model."""

from collections.abc import Iterable
from contextlib import aclosing
from functools import partial

import httpx

from reach_routing.common.payload import Object, dumps
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Kind, Outcome, short_text
from reach_tasks import sse
from reach_tasks.model_answers import ModelAnswer
from reach_tasks.protocols.call import Call, Failed
from reach_tasks.protocols.http_transport import Answer, longest_reply, send, too_large
from reach_tasks.protocols.stream_writer import as_chunk

_QUOTED_KEY_CHARS = 8


def complete(call: Call, base_url: str, headers: dict[str, str], body: Object, keys: dict[str, str]) -> ModelAnswer:
    """Reports the usage, and streams the text if `body` asks for a stream. Raises `Failed` with the attempt's outcome.

    `keys` has the secrets among the headers, each under the name of the variable that it came from.
    """
    base, answer = httpx.URL(base_url), ModelAnswer(body["model"])
    url = str(base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions"))
    headers, is_streamed = headers | {"Content-Type": "application/json"}, bool(body.get("stream"))
    read_events = partial(_read_events, call, answer) if is_streamed else None
    reply = send(call, url, headers, dumps(body).encode(), read_events=read_events)
    if isinstance(reply, Answer) and reply.body:
        answer.read_body(reply.body)
        if is_streamed and answer.text:  # the server does not stream
            call.stream.add(as_chunk(answer.text))
    if report := answer.report():
        call.meter.add(report)
    if isinstance(reply, Answer):
        if answer.is_whole:
            return answer
        reply = outcomes.invalid(f"{base.netloc.decode()} did not answer with a chat completion")
        if answer.error:
            reply = Outcome(Kind.RETRYABLE, cause=short_text(answer.error))
    # The task's sender reads this, and a server that refuses a key may quote it, whole or in part.
    if (keys and reply.status in (401, 403)) or _quotes(reply.cause, keys.values()):
        reply.cause = f"HTTP {reply.status or 200}; check {', '.join(keys)}"
    raise Failed(reply)


def _quotes(cause: str, keys: Iterable[str]) -> bool:
    starts = (key.rpartition(" ")[2][:_QUOTED_KEY_CHARS] for key in keys)
    return any(len(start) == _QUOTED_KEY_CHARS and start in cause for start in starts)


async def _read_events(call: Call, answer: ModelAnswer, response: httpx.Response) -> Answer | Outcome:
    size = 0
    async with aclosing(sse.events(response, longest_reply())) as events:
        async for event in events:
            if text := answer.read_event(event.data):
                call.stream.add(as_chunk(text))
            if (size := size + len(text)) > longest_reply():
                return too_large()
            if answer.is_over:
                return Answer(200, b"")
    if not answer.finish_reason:
        return outcomes.unreachable("the connection was dropped: its events ended in mid-answer", connected=True)
    answer.is_whole = True
    return Answer(200, b"")
