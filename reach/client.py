"""`ReachClient`: tasks over the gateway, for a program that has a token and no Redis."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote

import httpx

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import Limits
from reach_routing.common.payload import Object, dumps, encode
from reach_routing.model.steps import FINAL
from reach_tasks import network
from reach_tasks.telemetry import tracing

_POLL_S, _PAUSE_S = 25.0, 0.25
_PASSING = ("gateway_unavailable", "store_unavailable")
_NO_SIZE_LIMIT = Limits(max_payload_bytes=2**40, max_depth=200)  # the gateway applies its own

Conversation = Generator[httpx.Request | float, httpx.Response | None, Object]
"""Yields a request to send, or seconds to sleep. So the sync and async clients share every decision."""


class ReachClient:
    """Each call gets an idempotency key, so it is safely sent again when a gateway or Redis is briefly away."""

    def __init__(self, url: str, token: str, *, patience: float = 10) -> None:
        """`patience` is how many seconds of an outage to sit out."""
        self._url, self._patience = gateway_url(url), patience
        self._headers = {"Authorization": f"Bearer {token.strip()}", "Content-Type": "application/json"}
        self._headers["User-Agent"] = network.USER_AGENT
        self._options: Object = {"verify": network.tls(), "proxy": network.proxy_for(self._url), "trust_env": False}

    def submit(self, capability: str | None = None, params: Object | None = None, **options: Any) -> Object:
        """Submit without waiting. Gives the task document; takes the options of `submit_task`."""
        return self._run(self._submit(capability, params, options, 0))

    def get(self, task_id: str, wait: float = 0) -> Object:
        """The task document, after waiting up to `wait` seconds for it to end or need a person."""
        return self._run(self._ask("GET", f"/v1/tasks/{quote(task_id, safe='')}", wait))

    def cancel(self, task_id: str) -> Object:
        return self._run(self._ask("POST", f"/v1/tasks/{quote(task_id, safe='')}/cancel"))

    def call(
        self,
        capability: str | None = None,
        params: Object | None = None,
        *,
        timeout: float | None = None,
        **options: Any,
    ) -> Any:
        """The task's result. Raises `ReachError` if it fails, and `TimeoutError` if it outlasts `timeout` seconds."""
        return self._run(self._call(capability, params, options, timeout))["result"]

    async def call_async(
        self,
        capability: str | None = None,
        params: Object | None = None,
        *,
        timeout: float | None = None,
        **options: Any,
    ) -> Any:
        """`call`, for asyncio."""
        conversation, response = self._call(capability, params, options, timeout), None
        # A client per call: one that is shared belongs to one event loop, and slows under many calls.
        async with httpx.AsyncClient(**self._options) as http:
            try:
                while True:
                    step, response = conversation.send(response), None
                    if isinstance(step, float):
                        await asyncio.sleep(step)
                    else:
                        with suppress(httpx.TransportError):
                            response = await http.send(step)
            except StopIteration as done:
                return done.value["result"]

    def stream(self, task_id: str, timeout: float | None = None) -> Generator[Object]:
        """The task's chunks and resets, and last `end`. Raises `TimeoutError` after `timeout` seconds of waiting."""
        from reach_tasks import iterating

        return iterating.blocking(self._events(task_id, timeout))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(**self._options, limits=httpx.Limits(max_connections=None))

    def _events(self, task_id: str, timeout: float | None, headers: Object | None = None) -> AsyncGenerator[Object]:
        from reach import client_stream
        from reach_tasks import iterating

        events = client_stream.events(
            self._url, task_id, self._headers | (headers or {}), self._options, self._pause_after
        )
        return iterating.within(events, timeout, TimeoutError(f"task {task_id} has not ended within {timeout} s"))

    def _pause_after(self, refusal: httpx.Response | None, since: float) -> float:
        """Raises the refusal, unless it is an outage that is still to be sat out."""
        try:
            read_answer(refusal, self._url)
        except ReachError as error:
            if error.code not in _PASSING or time.monotonic() >= since + self._patience:
                raise
            return _PAUSE_S
        raise ReachError("gateway_unavailable", f"{self._url} did not answer with a stream, as a gateway would")

    def _run(self, conversation: Conversation) -> Object:
        response = None
        try:
            while True:
                step, response = conversation.send(response), None
                if isinstance(step, float):
                    time.sleep(step)
                else:
                    with suppress(httpx.TransportError):
                        response = self._http.send(step)
        except StopIteration as done:
            document: Object = done.value
            return document

    def _call(
        self, capability: str | None, params: Object | None, options: Object, timeout: float | None
    ) -> Conversation:
        ends = time.monotonic() + (float("inf") if timeout is None else timeout)
        document = yield from self._submit(capability, params, options, min(_POLL_S, max(ends - time.monotonic(), 0)))
        while document["status"] not in FINAL:
            if (left := ends - time.monotonic()) <= 0:
                raise TimeoutError(f"task {document['task_id']} is still {document['status']} after {timeout} s")
            if document["status"] == "NEED_HANDOVER":  # the gateway answers at once while a person decides
                yield min(1.0, left)
            document = yield from self._ask("GET", f"/v1/tasks/{document['task_id']}", min(_POLL_S, left))
        if error := document["error"]:
            raise ReachError(error["code"], error["message"], document)
        return document

    def _submit(self, capability: str | None, params: Object | None, options: Object, wait: float) -> Conversation:
        """The option `traceparent` makes it a nested call of the attempt that was sent that header."""
        body = {"capability": capability, "params": params, **options}
        traceparent = body.pop("traceparent", None)
        for name, value in body.items():
            encode(value, name, _NO_SIZE_LIMIT)
        message_id = str(uuid.uuid4())
        body["idempotency_key"] = body.get("idempotency_key") or message_id
        headers = {"Reach-Message-Id": message_id} | ({"traceparent": traceparent} if traceparent else {})
        if span := tracing.current():  # not as `traceparent`, which from an agent means a nested call
            headers["Reach-Parent-Span"] = span
        return self._ask("POST", "/v1/tasks", wait, dumps(body), headers)

    def _ask(
        self, method: str, path: str, wait: float = 0, body: str | None = None, headers: Object | None = None
    ) -> Conversation:
        request = httpx.Request(
            method,
            self._url + path,
            params={"wait": round(wait, 3)} if wait else None,
            headers=self._headers | (headers or {}),
            content=body,
            extensions={"timeout": httpx.Timeout(wait + 10, connect=3).as_dict()},
        )
        gives_up = None
        while True:
            response = yield request
            try:
                return read_answer(response, self._url)
            except ReachError as error:
                gives_up = gives_up or time.monotonic() + self._patience
                if error.code not in _PASSING or time.monotonic() >= gives_up:
                    raise
            yield _PAUSE_S


def gateway_url(given: str) -> str:
    with suppress(httpx.InvalidURL):
        if httpx.URL(given).scheme in ("http", "https"):
            return given.rstrip("/")
    raise ReachError("invalid_settings", f"the gateway's URL should look like http://HOST:8787, not {given!r}")


def read_answer(response: httpx.Response | None, url: str) -> Object:
    """What the gateway said, or its refusal as a `ReachError`. No response means that it was not reached."""
    if response is None:
        raise ReachError("gateway_unavailable", f"no answer from {url}; is `reach gateway` running there?")
    with suppress(ValueError):
        match response.json():
            case dict(answer) if response.is_success:
                return answer
            case {"error": {"code": str(code), "message": str(message)}}:
                raise ReachError(code, message)
    raise ReachError("gateway_unavailable", f"{url} answered HTTP {response.status_code}, not as a gateway would")
