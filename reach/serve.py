"""`reach serve`: a Python agent as an HTTP agent. It needs a token and a gateway, and no Redis."""

import asyncio
import contextvars
import json
import math
import threading
import time
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import httpx
import uvicorn
from standardwebhooks import Webhook, WebhookVerificationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from reach import client_stream
from reach.client import AsyncReachClient, ReachClient
from reach.client_files import GatewayAccess
from reach.conversations import Conversation, Conversations, gateway_url, read_answer
from reach.local.listening import listen
from reach.serve_runs import RESET, Reply, Run, as_response
from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps, encode
from reach_routing.model.catalog import Offer
from reach_routing.model.outcomes import Kind
from reach_routing.model.policies import RetryPolicy
from reach_tasks import iterating, network
from reach_tasks.agents.failures import failure
from reach_tasks.agents.toolbox import Toolbox, load
from reach_tasks.files.access import during_attempt
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing
from reach_tasks.telemetry.logs import log, start_logging

_MOST_REPLIES, _MOST_REPLY_BYTES = 10_000, 256 * 1024 * 1024
_MOST_THREADS = 512


class _Membership:
    """The agent's standing with the gateway."""

    def __init__(self, gateway: str, token: str, card: Object) -> None:
        self._http = httpx.Client(
            base_url=gateway, timeout=10, verify=network.tls(), proxy=network.proxy_for(gateway), trust_env=False
        )
        self._gateway, self._card = gateway, card
        joined = self._post("/agent/register", card, token)
        self._token, self._pause_s = joined["token"], joined["heartbeat_ms"] / 1000
        self.verifier, self.client = Webhook(joined["webhook_secret"]), ReachClient(self._gateway, joined["token"])
        self.async_client = AsyncReachClient(self._gateway, joined["token"])
        #: For checkpoints, whose work is paid for: it sits out any outage.
        self.patient = Conversations(self._gateway, joined["token"], math.inf)

    def _post(self, path: str, body: object, token: str) -> Object:
        response = None
        with suppress(httpx.RequestError):
            response = self._http.post(path, json=body, headers={"Authorization": f"Bearer {token}"})
        answer: Object = read_answer(response, self._gateway)
        return answer

    def report(self, reply_to: str, text: str) -> None:
        with suppress(httpx.TransportError):  # a lost report should not fail the work
            self._http.post(f"/v1/replies/{reply_to.rpartition('/')[2]}/progress", content=text)

    def report_usage(self, reply_to: str, reports: list[Object]) -> None:
        self._post(f"/v1/replies/{reply_to.rpartition('/')[2]}/usage", reports, self._token)

    def beat_for_ever(self) -> None:
        while True:
            time.sleep(self._pause_s)
            try:
                self._post("/agent/heartbeat", {"agent_id": self._card["agent_id"]}, self._token)
            except ReachError as error:
                log.warning("a heartbeat failed", cause=str(error))


class _GatewayLink:
    def __init__(self, membership: _Membership, traceparent: str, reply_to: str, run: Run) -> None:
        self._membership, self.traceparent, self._reply_to, self._run = membership, traceparent, reply_to, run

    def call(self, capability: str | None, params: Object, options: Object) -> Any:
        return self._membership.client.call(capability, params, traceparent=self.traceparent, **options)

    def call_streaming(self, capability: str | None, params: Object, options: Object) -> Iterator[Object]:
        client = self._membership.client
        document = client.submit(capability, params, traceparent=self.traceparent, **options)
        return iterating.blocking(client_stream.events(client._gateway, document["task_id"], None, is_relay=True))

    async def call_async(self, capability: str | None, params: Object, options: Object) -> Any:
        return await self._membership.async_client.call(capability, params, traceparent=self.traceparent, **options)

    async def call_streaming_async(
        self, capability: str | None, params: Object, options: Object
    ) -> AsyncGenerator[Object]:
        client = self._membership.async_client
        document = await client.submit(capability, params, traceparent=self.traceparent, **options)
        return client_stream.events(client._gateway, document["task_id"], None, is_relay=True)

    def keep(self, name: str, entry: str, replayed: list[str]) -> None:
        self._membership.client._run(self._checkpoint(name, entry, replayed))

    async def keep_async(self, name: str, entry: str, replayed: list[str]) -> None:
        await self._membership.async_client._run_async(self._checkpoint(name, entry, replayed))

    def _checkpoint(self, name: str, entry: str, replayed: list[str]) -> Conversation[Any]:
        body = {"name": name, "replayed": replayed, **json.loads(entry)}
        return self._membership.patient.report(self._reply_to.rpartition("/")[2], "checkpoints", body)

    def stream(self, chunk: str | None) -> None:
        self._run.stream(chunk)

    def usage(self, reports: list[Object]) -> None:
        self._membership.report_usage(self._reply_to, reports)

    def admit_request(self) -> int:
        asking = self._membership.patient.report(self._reply_to.rpartition("/")[2], "requests", {})
        return int(self._membership.client._run(asking)["wait_ms"])

    def progress(self, data: Any) -> None:
        self._membership.report(self._reply_to, encode(data, "progress", settings()))

    def publish(self, event: Object) -> None:
        encode(event["payload"], "payload", settings())
        self._report("events", event)

    def warn(self, text: str) -> None:
        with suppress(ReachError):  # a lost warning should not fail the work
            self._report("warnings", {"text": text})

    def _report(self, route: str, body: Object) -> None:
        client = self._membership.client
        client._run(client._gateway.report(self._reply_to.rpartition("/")[2], route, body))


class _Memory:
    """The latest successful runs, by idempotency key."""

    def __init__(self) -> None:
        self.runs: OrderedDict[str, Run] = OrderedDict()
        self._size = 0

    def keep(self, key: str, run: Run) -> None:
        self.runs[key] = run
        self._size += run.size
        while len(self.runs) > _MOST_REPLIES or self._size > _MOST_REPLY_BYTES:
            self._size -= self.runs.popitem(last=False)[1].size


class _Server:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox, self._agent = toolbox, toolbox.instantiate()
        card = toolbox.card
        self._schemas = {each.name: Offer(card, each, RetryPolicy()).input_schema for each in card.capabilities}
        self._memory = _Memory()
        self._running: dict[str, Run] = {}
        self._threads = ThreadPoolExecutor(_MOST_THREADS)
        self._tools_loop = asyncio.new_event_loop()  # apart from the server's, which a tool must not block
        threading.Thread(target=self._tools_loop.run_forever, daemon=True).start()
        self.membership: _Membership

    async def handle(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > 2 * settings().max_gather_bytes:
                return JSONResponse({"error": "the body is too large"}, 413)
        try:
            self.membership.verifier.verify(bytes(body), dict(request.headers), json_parse=False)
        except (WebhookVerificationError, ValueError):
            return JSONResponse({"error": "this agent takes only calls that Reach has signed"}, 401)
        call = json.loads(body)
        if objection := self._objection(call):
            return JSONResponse(failure("failed_retryable", objection, code="invalid_params", kind=Kind.UNSERVED))
        return await as_response(self._once(call, request.headers.get("traceparent", "")))

    def _objection(self, call: Object) -> str | None:
        """Params that routing let through and this version's schema refuses are meant for another version."""
        schema = None if call.get("stand_in") else self._schemas.get(call["intent"])
        return schema.objection(call["params"], "params") if schema else None

    async def _once(self, call: Object, traceparent: str) -> AsyncIterator[bytes | Reply]:
        """A repeated key joins the run that is under way, and gets its chunks and result. A failure is not remembered.

        Nor is it passed on: an attempt that has timed out can make no more calls, and this one can.
        """
        key, has_streamed = call["idempotency_key"], False
        while True:
            run = self._running.get(key) or self._memory.runs.get(key)
            if is_own := run is None:
                run = self._start(key, call, traceparent)
            if has_streamed:
                yield RESET
            async for events in run.streamed():
                has_streamed = True
                yield events
            if run.reply and (is_own or run.reply.is_success):
                yield run.reply
                return

    def _start(self, key: str, call: Object, traceparent: str) -> Run:
        run = self._running[key] = Run()
        link = _GatewayLink(self.membership, traceparent, call["reply_to"], run)
        job = partial(tracing.run_under, traceparent, self._toolbox.run, self._agent, call, link, self._wait)
        files = GatewayAccess(
            self.membership.client._gateway, f"/v1/replies/{call['reply_to'].rpartition('/')[2]}/files"
        )
        job = partial(during_attempt(files)(job))
        # In a context of its own, or a context variable would stay on the thread for the next task.
        running = asyncio.wrap_future(self._threads.submit(contextvars.Context().run, job))
        running.add_done_callback(partial(self._end, key))
        return run

    def _end(self, key: str, ended: "asyncio.Future[Object]") -> None:
        run, error = self._running.pop(key), ended.exception()
        reply = (
            failure("failed_retryable", f"the tool raised {type(error).__name__}", midway=True)
            if error
            else ended.result()
        )
        is_success = reply["status"] in ("success", "forward")
        run.end(Reply(dumps(reply).encode(errors="backslashreplace"), is_success))
        if is_success:
            self._memory.keep(key, run)

    def _wait(self, pending: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(pending, self._tools_loop).result()


def run(target: str, gateway: str | None, host: str, port: int, url: str | None) -> None:
    start_logging()
    if not (token := settings().token or settings().admin_token):
        raise ReachError(
            "invalid_settings",
            "set REACH_TOKEN to a token from `reach token create NAME --role agent --offers PATTERN`",
        )
    if host in ("0.0.0.0", "::") and not url:
        raise ReachError("invalid_settings", f"with --host {host}, say where workers reach this agent, with --url")
    gateway, toolbox = gateway_url(gateway or settings().public_url), load(target)
    server, listener = _Server(toolbox), listen(host, port)
    url = url or f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
    card = toolbox.card.written() | {"protocol": "http", "endpoint": url, "version": toolbox.version}
    card.pop("attempts_per_process", None)  # here one instance runs every attempt
    server.membership = _Membership(gateway, token.get_secret_value().strip(), card)
    threading.Thread(target=server.membership.beat_for_ever, daemon=True).start()
    log.info("agent ready", agent_id=toolbox.card.agent_id, url=url)
    app = Starlette(routes=[Route("/{anywhere:path}", server.handle, methods=["POST"])])
    config = uvicorn.Config(app, http="h11", log_config=None, access_log=False, timeout_keep_alive=65)
    uvicorn.Server(config).run([listener])
