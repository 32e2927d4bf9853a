"""HTTP clients for a model's SDK, which make whatever is built on it durable. Anthropic's SDK takes only httpx2."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import httpx2

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_tasks.agents.agent import running_context
from reach_tasks.agents.model_calls import CheckpointedCall, ModelCall, model_call

_EVENTS = "text/event-stream"
#: As in the SDKs' own clients. They replace httpx2's default timeout themselves.
_DEFAULTS: dict[str, Any] = {"follow_redirects": True, "limits": httpx2.Limits(max_connections=1000)}
_SDK_ERRORS = {"openai": "OpenAIError", "anthropic": "AnthropicError"}
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_SHORTEST_KEY = 8
_FRAMING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


def model_client(*, stream: bool = False, **options: Any) -> httpx2.Client:
    """For `OpenAI(http_client=…)` and `Anthropic(http_client=…)`. Make it once, in the agent's `__init__`.

    Inside an attempt, usage is reported, and each whole chat answer is a checkpoint. With `stream`, the text of
    streamed answers goes to `ctx.stream`. `options` are those of `httpx2.Client`.
    """
    return _Client(stream, **_DEFAULTS | options)


def async_model_client(*, stream: bool = False, **options: Any) -> httpx2.AsyncClient:
    """`model_client`, for `AsyncOpenAI` and `AsyncAnthropic`."""
    return _AsyncClient(stream, **_DEFAULTS | options)


class _Client(httpx2.Client):
    def __init__(self, streams: bool, **options: Any) -> None:
        super().__init__(**options)
        self._streams = streams

    def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        if not (call := _call_of(request, self._streams)):
            return super().send(request, stream=stream, **options)
        with _as_sdk_error():
            try:
                if not (response := _replayed(call, request)):
                    time.sleep(call.admit())
                    response = super().send(_to_send(call, request), stream=True, **options)
                if _is_read_whole(call, response):
                    response.read()
            except BaseException:
                call.end()
                raise
            if _is_stream(response):
                response = _with_body(response, stream=_Events(call, response))
            else:
                response = _recorded(call, response)
        if not stream:
            response.read()
        return response


class _AsyncClient(httpx2.AsyncClient):
    """Records calls on a thread, so that the loop is not blocked and a cancel cannot lose a paid answer."""

    def __init__(self, streams: bool, **options: Any) -> None:
        super().__init__(**options)
        self._streams = streams

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        if not (call := _call_of(request, self._streams)):
            return await super().send(request, stream=stream, **options)
        with _as_sdk_error():
            try:
                if not (response := _replayed(call, request)):
                    await asyncio.sleep(await asyncio.to_thread(call.admit))
                    response = await super().send(_to_send(call, request), stream=True, **options)
                if _is_read_whole(call, response):
                    await response.aread()
            except BaseException:
                call.end()  # with no answer, it has nothing to store
                raise
            if _is_stream(response):
                response = _with_body(response, stream=_AsyncEvents(call, response))
            else:
                response = await asyncio.to_thread(_recorded, call, response)
        if not stream:
            await response.aread()
        return response


class _Events(httpx2.SyncByteStream):
    """An SDK stops reading at the last event, so the answer is stored before that one is passed on."""

    def __init__(self, call: ModelCall, source: httpx2.Response) -> None:
        self._call, self._source = call, source
        self._events = iter(httpx2.EventSource(source, max_event_size=None))

    def __iter__(self) -> Iterator[bytes]:
        with _as_sdk_error():
            try:
                for event in self._events:
                    written = self._call.take_event(event.event, event.data)
                    if self._call.answer.is_over:
                        self._call.end()
                    yield written
                _check_end(self._call, self._source)
            except Exception:
                self._call.end(is_broken=True)
                raise

    def close(self) -> None:
        with suppress(httpx2.HTTPError):
            if _lacks_only_its_usage(self._call):
                for _ in self:
                    pass
        self._source.close()
        self._call.end()


class _AsyncEvents(httpx2.AsyncByteStream):
    def __init__(self, call: ModelCall, source: httpx2.Response) -> None:
        self._call, self._source = call, source
        self._events = aiter(httpx2.EventSource(source, max_event_size=None))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_sdk_error():
            try:
                async for event in self._events:
                    written = self._call.take_event(event.event, event.data)
                    if self._call.answer.is_over:
                        await asyncio.to_thread(self._call.end)
                    yield written
                _check_end(self._call, self._source)
            except Exception:
                await asyncio.to_thread(self._call.end, is_broken=True)
                raise

    async def aclose(self) -> None:
        with suppress(httpx2.HTTPError):
            if _lacks_only_its_usage(self._call):
                async for _ in self:
                    pass
        await self._source.aclose()
        await asyncio.to_thread(self._call.end)


def _call_of(request: httpx2.Request, streams: bool) -> ModelCall | None:
    if not (context := running_context.get()):
        return None
    return model_call(context, request.method, request.url.path, _body_of(request), streams=streams)


def _body_of(request: httpx2.Request) -> Object:
    """The request's JSON object or, for a multipart form, just its `model` field."""
    with suppress(httpx2.RequestNotRead, ValueError, RecursionError):
        return body if isinstance(body := json.loads(request.content), dict) else {}
    return {each.name: each.value for each in getattr(request.stream, "fields", ()) if each.name == "model"}


def _to_send(call: ModelCall, request: httpx2.Request) -> httpx2.Request:
    if not call.new_body:
        return request
    content, headers = json.dumps(call.new_body).encode(), _for_new_body(request.headers)
    return httpx2.Request("POST", request.url, headers=headers, content=content, extensions=request.extensions)


def _replayed(call: ModelCall, request: httpx2.Request) -> httpx2.Response | None:
    if not (stored := call.replay()):
        return None
    body, is_stream = stored
    headers = {"Content-Type": _EVENTS if is_stream else "application/json"}
    response = httpx2.Response(200, headers=headers, content=body, request=request)
    response.elapsed = timedelta()
    return response


def _is_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").lower().startswith(_EVENTS)


def _is_read_whole(call: ModelCall, response: httpx2.Response) -> bool:
    """Audio and other media are left for the SDK to read as they come."""
    is_json = isinstance(call, CheckpointedCall) or "json" in response.headers.get("content-type", "")
    return not response.is_success or (is_json and not _is_stream(response))


def _recorded(call: ModelCall, response: httpx2.Response) -> httpx2.Response:
    """For a response that is not a stream of events."""
    if response.is_success:
        call.take_body(response.content if _is_read_whole(call, response) else b"")
        return response
    call.end()
    # Other calls would all be paid for again if the attempt ended, so the SDK retries those itself.
    if response.status_code == 429 and isinstance(call, CheckpointedCall):
        raise _with_sdk_bases(ModelThrottled)(response)
    body = response.content  # it becomes an exception's text, and so the task's error
    for name in _KEY_HEADERS:
        if len(key := response.request.headers.get(name, "").rpartition(" ")[2]) >= _SHORTEST_KEY:
            body = body.replace(key.encode(), b"[key]")
    return _with_body(response, content=body)


def _with_body(response: httpx2.Response, **body: Any) -> httpx2.Response:
    headers = _for_new_body(response.headers)
    made = httpx2.Response(response.status_code, headers=headers, request=response.request, **body)
    made.elapsed = timedelta()
    return made


def _for_new_body(headers: httpx2.Headers) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.multi_items() if name not in _FRAMING_HEADERS]


def _check_end(call: ModelCall, source: httpx2.Response) -> None:
    """Raise if the stream was cut: both SDKs would take half an answer for a whole one."""
    if isinstance(call, CheckpointedCall) and not (call.answer.is_over or call.answer.finish_reason):
        raise httpx2.RemoteProtocolError("the model's stream ended in mid-answer", request=source.request)


def _lacks_only_its_usage(call: ModelCall) -> bool:
    """Whether the reader stopped at a chat's `finish_reason`, before the event that has the usage."""
    return bool(call.answer.finish_reason) and not call.answer.is_over


class ModelThrottled(Exception):
    """A 429. The step waits, holding no slot, and then replays its answers so far."""

    status_code = 429

    def __init__(self, response: httpx2.Response) -> None:
        Exception.__init__(self, f"HTTP 429 from {response.request.url.host}")
        self.response = response


@contextmanager
def _as_sdk_error() -> Iterator[None]:
    try:
        yield
    except ReachError as error:
        raise _with_sdk_bases(ReachError)(error.code, error.message) from None


def _with_sdk_bases(kind: type[Exception]) -> type[Exception]:
    """A subclass of each loaded SDK's base error. An SDK passes those on, but retries and wraps any other."""
    bases = [getattr(sys.modules[sdk], name) for sdk, name in _SDK_ERRORS.items() if sdk in sys.modules]
    return type(kind.__name__, (kind, *bases), {})
