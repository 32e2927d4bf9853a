"""`ReachClient` and `AsyncReachClient`: tasks over the gateway, for a program that has a token and no Redis."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cached_property
from typing import Any, Self, TypeVar, Unpack, cast
from uuid import UUID

import httpx

from reach import client_stream
from reach.client_files import GatewayAccess
from reach.conversations import Conversation, Conversations
from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.model.documents import TaskDocument
from reach_routing.workflows.submissions import Params, SubmitOptions, TaskRequest
from reach_tasks import iterating
from reach_tasks.files.file import Content, File

T = TypeVar("T")
_MOST_IDLE = 64


class ClientOptions(SubmitOptions, total=False):
    #: From an agent: the header that its attempt was sent, which makes this a nested call.
    traceparent: str | None


class _Client:
    """What the two clients share."""

    def __init__(self, url: str, token: str, *, patience: float = 10) -> None:
        """`patience` is how many seconds to keep trying while the gateway or Redis is down."""
        self._gateway = Conversations(url, token, patience)

    async def call_async(
        self,
        capability: str | None = None,
        params: Params = None,
        *,
        timeout: float | None = None,
        **options: Unpack[ClientOptions],
    ) -> Any:
        """`call`, for asyncio. `AsyncReachClient` reuses its connections; `ReachClient` opens one each time."""
        return await self._run_async(self._gateway.call(capability, params, options, timeout))

    def file(self, reference: Object) -> File:
        """A file in a result, to read through the gateway. In asyncio, use `await asyncio.to_thread(file.read)`."""
        return File(reference, GatewayAccess(self._gateway))

    def _async_http(self) -> AbstractAsyncContextManager[httpx.AsyncClient]:
        return httpx.AsyncClient(**self._gateway.options)

    async def _run_async(self, conversation: Conversation[T]) -> T:
        response = None
        async with self._async_http() as http:
            while True:
                try:
                    step, response = conversation.send(response), None
                except StopIteration as done:
                    return cast(T, done.value)
                if isinstance(step, httpx.Request):
                    with suppress(httpx.TransportError):
                        response = await http.send(step)
                else:
                    await asyncio.sleep(step)


class ReachClient(_Client):
    def submit(
        self, capability: str | None = None, params: Params = None, **options: Unpack[ClientOptions]
    ) -> TaskDocument:
        """Submit without waiting. Takes the options of `submit_task`."""
        return self._run(self._gateway.submit(capability, params, options))

    def submit_many(
        self, tasks: Iterable[TaskRequest], *, traceparent: str | None = None
    ) -> list[TaskDocument | ReachError]:
        """Submit any number in order, in few requests. Gives each one's document, or the error that refused it."""
        return self._run(self._gateway.submit_many(tasks, traceparent))

    def get(self, task_id: str | UUID, wait: float = 0) -> TaskDocument:
        """The task document, after waiting up to `wait` seconds for it to end or need a person."""
        return self._run(self._gateway.get(task_id, wait))

    def cancel(self, task_id: str | UUID) -> TaskDocument:
        return self._run(self._gateway.cancel(task_id))

    def signal(
        self, task_id: str | UUID, name: str, data: Any = None, *, idempotency_key: str | None = None
    ) -> TaskDocument:
        """Wake a step of the task that waits for `name`, now or later."""
        return self._run(self._gateway.signal(task_id, name, data, idempotency_key))

    def answer(self, task_id: str | UUID, answer: Any, *, question_id: str | None = None) -> TaskDocument:
        """Answer one of the task's `questions`. The id is needed only among several."""
        return self._run(self._gateway.answer(task_id, answer, question_id))

    def call(
        self,
        capability: str | None = None,
        params: Params = None,
        *,
        timeout: float | None = None,
        **options: Unpack[ClientOptions],
    ) -> Any:
        """The task's result. Raises `ReachError` if it fails, and `TimeoutError` if it outlasts `timeout` seconds."""
        return self._run(self._gateway.call(capability, params, options, timeout))

    def stream(self, task_id: str | UUID, timeout: float | None = None) -> Generator[Object]:
        """The task's chunks and resets, and last `end`. Raises `TimeoutError` after `timeout` seconds of waiting."""
        return iterating.blocking(client_stream.events(self._gateway, str(task_id), timeout))

    def upload(self, content: Content, name: str | None = None, *, media_type: str | None = None) -> File:
        """Store a path, bytes or an open binary file. Put what this gives anywhere in params."""
        return GatewayAccess(self._gateway).upload(content, name, media_type)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(**self._gateway.options, limits=httpx.Limits(max_connections=None))

    def _run(self, conversation: Conversation[T]) -> T:
        response = None
        try:
            while True:
                step, response = conversation.send(response), None
                if isinstance(step, httpx.Request):
                    with suppress(httpx.TransportError):
                        response = self._http.send(step)
                else:
                    time.sleep(step)
        except StopIteration as done:
            return cast(T, done.value)


class AsyncReachClient(_Client):
    """Every method of `ReachClient`, awaited."""

    call = _Client.call_async

    async def submit(
        self, capability: str | None = None, params: Params = None, **options: Unpack[ClientOptions]
    ) -> TaskDocument:
        return await self._run_async(self._gateway.submit(capability, params, options))

    async def submit_many(
        self, tasks: Iterable[TaskRequest], *, traceparent: str | None = None
    ) -> list[TaskDocument | ReachError]:
        return await self._run_async(self._gateway.submit_many(tasks, traceparent))

    async def get(self, task_id: str | UUID, wait: float = 0) -> TaskDocument:
        return await self._run_async(self._gateway.get(task_id, wait))

    async def cancel(self, task_id: str | UUID) -> TaskDocument:
        return await self._run_async(self._gateway.cancel(task_id))

    async def signal(
        self, task_id: str | UUID, name: str, data: Any = None, *, idempotency_key: str | None = None
    ) -> TaskDocument:
        return await self._run_async(self._gateway.signal(task_id, name, data, idempotency_key))

    async def answer(self, task_id: str | UUID, answer: Any, *, question_id: str | None = None) -> TaskDocument:
        return await self._run_async(self._gateway.answer(task_id, answer, question_id))

    def stream(self, task_id: str | UUID, timeout: float | None = None) -> AsyncGenerator[Object]:
        """For `async for`."""
        return client_stream.events(self._gateway, str(task_id), timeout)

    async def upload(self, content: Content, name: str | None = None, *, media_type: str | None = None) -> File:
        return await asyncio.to_thread(GatewayAccess(self._gateway).upload, content, name, media_type)

    async def close(self) -> None:
        for http in self._idle.pop(asyncio.get_running_loop(), ()):
            await http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _idle(self) -> dict[asyncio.AbstractEventLoop, list[httpx.AsyncClient]]:
        return {}

    @asynccontextmanager
    async def _async_http(self) -> AsyncIterator[httpx.AsyncClient]:
        """A client for each call under way, since one that is shared slows with the square of their number."""
        loop = asyncio.get_running_loop()
        if loop not in self._idle:
            self._idle = {each: idle for each, idle in self._idle.items() if not each.is_closed()} | {loop: []}
        idle = self._idle[loop]
        http = idle.pop() if idle else httpx.AsyncClient(**self._gateway.options)
        try:
            yield http
        finally:
            if self._idle.get(loop) is idle and len(idle) < _MOST_IDLE:
                idle.append(http)
            else:
                await http.aclose()
