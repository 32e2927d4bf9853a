"""The gateway's client protocol, sans I/O: generators that the sync and async clients both drive."""

import time
import uuid
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast
from urllib.parse import quote

import httpx

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import MIB, Limits
from reach_routing.common.payload import Object, dumps
from reach_routing.common.typed_values import encode_typed
from reach_routing.model.documents import TaskDocument
from reach_routing.model.steps import FINAL
from reach_routing.workflows.submissions import MOST_IN_A_BATCH, Params, TaskRequest, as_batch
from reach_tasks import network
from reach_tasks.telemetry import tracing

T = TypeVar("T")
_POLL_S, _PAUSE_S, _BATCH_WAIT_S = 25.0, 0.25, 50
_OUTAGES = ("gateway_unavailable", "store_unavailable")
_NO_SIZE_LIMIT = Limits(max_payload_bytes=2**40, max_depth=200)  # the gateway applies its own

Conversation = Generator[httpx.Request | float, httpx.Response | None, T]
"""Yields a request to send, or seconds to sleep. It is sent the response, or None if there was none."""


class Conversations:
    """Each task gets an idempotency key, so it is safely sent again when a gateway or Redis is briefly away."""

    def __init__(self, url: str, token: str, patience: float) -> None:
        self.url, self._patience = gateway_url(url), patience
        self.headers = {"Authorization": f"Bearer {token.strip()}", "Content-Type": "application/json"}
        self.headers["User-Agent"] = network.USER_AGENT
        #: For httpx's clients.
        self.options: Object = {"verify": network.tls(), "proxy": network.proxy_for(self.url), "trust_env": False}

    def submit(
        self, capability: str | None, params: Params, options: Mapping[str, Any], wait: float = 0
    ) -> Conversation[TaskDocument]:
        task, message_id = {"capability": capability, "params": params, **options}, str(uuid.uuid4())
        headers = _tracing_headers(message_id, task.pop("traceparent", None))
        return self._ask(self._request("POST", "/v1/tasks", wait, _body(task, message_id), headers))

    def get(self, task_id: str | uuid.UUID, wait: float) -> Conversation[TaskDocument]:
        return self._ask(self._request("GET", f"/v1/tasks/{quote(str(task_id), safe='')}", wait))

    def cancel(self, task_id: str | uuid.UUID) -> Conversation[TaskDocument]:
        return self._ask(self._request("POST", f"/v1/tasks/{quote(str(task_id), safe='')}/cancel"))

    def signal(
        self, task_id: str | uuid.UUID, name: str, data: Any, idempotency_key: str | None
    ) -> Conversation[TaskDocument]:
        body = _text({"data": data, "idempotency_key": idempotency_key or str(uuid.uuid4())}, "signal")
        path = f"/v1/tasks/{quote(str(task_id), safe='')}/signals/{quote(name, safe='').replace('.', '%2E')}"
        return self._ask(self._request("POST", path, body=body))

    def answer(self, task_id: str | uuid.UUID, answer: Any, question_id: str | None) -> Conversation[TaskDocument]:
        if question_id is None and len(questions := (yield from self.get(task_id, 0)).get("questions", [])) == 1:
            question_id = questions[0]["question_id"]  # or a request that is sent again could answer the next one
        body = _text({"answer": answer, "question_id": question_id}, "answer")
        request = self._request("POST", f"/v1/tasks/{quote(str(task_id), safe='')}/answer", body=body)
        return cast(TaskDocument, (yield from self._ask(request)))

    def report(self, ticket: str, route: str, body: str) -> Conversation[Object]:
        """POSTs JSON text to a route under an attempt's `reply_to`."""
        return self._ask(self._request("POST", f"/v1/replies/{ticket}/{route}", body=body))

    def call(
        self,
        capability: str | None,
        params: Params,
        options: Mapping[str, Any],
        timeout: float | None,
    ) -> Conversation[Any]:
        ends = time.monotonic() + (float("inf") if timeout is None else timeout)
        document = yield from self.submit(capability, params, options, min(_POLL_S, max(ends - time.monotonic(), 0)))
        while document["status"] not in FINAL:
            if (left := ends - time.monotonic()) <= 0:
                raise TimeoutError(f"task {document['task_id']} is still {document['status']} after {timeout} s")
            if document["status"] in ("NEED_HANDOVER", "NEED_INPUT"):  # the gateway then answers at once
                yield min(1.0, left)
            document = yield from self.get(document["task_id"], min(_POLL_S, left))
        if error := document["error"]:
            raise ReachError(error["code"], error["message"], dict(document))
        return document["result"]

    def submit_many(
        self, tasks: Iterable[TaskRequest], traceparent: str | None
    ) -> Conversation[list[TaskDocument | ReachError]]:
        """Submits the tasks in pages. If a whole request fails, the later pages are not sent."""
        left, most_bytes = deque(enumerate(batch := as_batch(tasks))), MIB
        outcomes: dict[int, TaskDocument | ReachError] = {}
        while left:
            message_id = str(uuid.uuid4())
            if not (bodies := _next_page(left, message_id, most_bytes, outcomes)):
                break
            try:
                yield from self._submit_page(bodies, _tracing_headers(message_id, traceparent), outcomes)
            except ReachError as error:
                if error.code == "too_large":  # this gateway takes less in one request
                    left.extendleft((place, batch[place]) for place in reversed(bodies))
                    most_bytes //= 4
                    continue
                if error.code not in _OUTAGES and not any(map(_may_exist, outcomes.values())):
                    raise
                for place in bodies:
                    if place not in outcomes or (_is_outage(outcomes[place]) and not _may_exist(outcomes[place])):
                        outcomes[place] = ReachError(error.code, f"{error.message}; the task may exist")
                outcomes |= {place: ReachError(error.code, f"not sent: {error.message}") for place, _ in left}
                break
        return [outcomes[place] for place in range(len(batch))]

    def _submit_page(
        self, bodies: dict[int, str], headers: Object, outcomes: dict[int, TaskDocument | ReachError]
    ) -> Conversation[None]:
        """Sends one page. A retry sends all of it again, since a nested call is identified by its index."""
        request = self._request("POST", "/v1/tasks/batch", 0, f"[{','.join(bodies.values())}]", headers, _BATCH_WAIT_S)
        since = None
        while True:
            try:
                answers: list[Object] = yield from self._ask(request)
            except ReachError as error:
                if error.code != "too_large" or len(bodies) > 1:
                    raise
                answers = [error.written()]
            latest = dict(zip(bodies, map(_outcome, answers), strict=True))
            for place, outcome in latest.items():
                if not (_is_outage(outcome) and _may_exist(outcomes.get(place))):
                    outcomes[place] = outcome
            if not any(map(_is_outage, latest.values())):
                return
            since = since or time.monotonic()
            yield self.pause_after(ReachError("store_unavailable", "Redis stopped answering"), since)

    def pause_after(self, error: ReachError, since: float) -> float:
        """Seconds to wait before asking again. Raises the error, unless it is an outage and patience remains."""
        if error.code not in _OUTAGES or time.monotonic() >= since + self._patience:
            raise error
        return _PAUSE_S

    def _request(
        self,
        method: str,
        path: str,
        wait: float = 0,
        body: str | None = None,
        headers: Object | None = None,
        slack_s: float = 10,
    ) -> httpx.Request:
        return httpx.Request(
            method,
            self.url + path,
            params={"wait": round(wait, 3)} if wait else None,
            headers=self.headers | (headers or {}),
            content=body,
            extensions={"timeout": httpx.Timeout(wait + slack_s, connect=3).as_dict()},
        )

    def _ask(self, request: httpx.Request) -> Conversation[Any]:
        since = None
        while True:
            response = yield request
            try:
                return read_answer(response, self.url)
            except ReachError as error:
                since = since or time.monotonic()
                yield self.pause_after(error, since)


def _tracing_headers(message_id: str, traceparent: object) -> Object:
    """A `traceparent` makes it a nested call of the attempt that was sent that header."""
    headers = {"Reach-Message-Id": message_id, **({"traceparent": traceparent} if traceparent else {})}
    if span := tracing.current():  # not as `traceparent`, which from an agent means a nested call
        headers["Reach-Parent-Span"] = span
    return headers


def _text(value: Any, name: str) -> str:
    return encode_typed(value, name, _NO_SIZE_LIMIT)[1]


def _body(task: Mapping[str, Any], idempotency_key: str) -> str:
    if not isinstance(task, Mapping):
        raise ReachError("invalid_params", "a task should be a mapping of keys and values")
    fields = {**task, "idempotency_key": task.get("idempotency_key") or idempotency_key}
    texts = (f"{dumps(str(name))}:{_text(value, name)}" for name, value in fields.items())
    return f"{{{','.join(texts)}}}"


def _next_page(
    left: deque[tuple[int, TaskRequest]],
    message_id: str,
    most_bytes: int,
    outcomes: dict[int, TaskDocument | ReachError],
) -> dict[int, str]:
    """One request's tasks as JSON, by their place. A task that JSON cannot hold gets its outcome instead."""
    bodies, size = dict[int, str](), 0
    while left and len(bodies) < MOST_IN_A_BATCH:
        place, task = left[0]
        try:
            body = _body(task, f"{message_id}/{len(bodies)}")
        except ReachError as error:
            outcomes[place] = error
        else:
            if (size := size + len(body.encode()) + 1) > most_bytes and bodies:
                break
            bodies[place] = body
        left.popleft()
    return bodies


def _outcome(answer: Object) -> TaskDocument | ReachError:
    if "status" in answer:
        return cast(TaskDocument, answer)
    error = ReachError(answer["error"]["code"], answer["error"]["message"])
    error.task_id = answer.get("task_id")
    return error


def _is_outage(outcome: TaskDocument | ReachError) -> bool:
    return isinstance(outcome, ReachError) and outcome.code in _OUTAGES


def _may_exist(outcome: TaskDocument | ReachError | None) -> bool:
    return bool(outcome.task_id) if isinstance(outcome, ReachError) else outcome is not None


def gateway_url(given: str) -> str:
    with suppress(httpx.InvalidURL):
        if httpx.URL(given).scheme in ("http", "https"):
            return given.rstrip("/")
    raise ReachError("invalid_settings", f"the gateway's URL should look like http://HOST:8787, not {given!r}")


def read_answer(response: httpx.Response | None, url: str) -> Any:
    """What the gateway said, or its refusal as a `ReachError`. No response means that it was not reached."""
    if response is None:
        raise ReachError("gateway_unavailable", f"no answer from {url}; is `reach gateway` running there?")
    with suppress(ValueError):
        match response.json():
            case dict() | list() as answer if response.is_success:
                return answer
            case {"error": {"code": str(code), "message": str(message)}}:
                raise ReachError(code, message)
    raise ReachError("gateway_unavailable", f"{url} answered HTTP {response.status_code}, not as a gateway would")
