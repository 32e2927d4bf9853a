"""`reach serve`: a Python agent as an HTTP agent. It needs a token and a gateway, and no Redis."""

import asyncio
import contextvars
import json
import threading
import time
from collections import OrderedDict
from collections.abc import Coroutine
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

from reach.client import ReachClient, gateway_url, read_answer
from reach.local.listening import listen
from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps, encode
from reach_routing.model.catalog import Offer
from reach_routing.model.outcomes import Kind
from reach_routing.model.policies import RetryPolicy
from reach_tasks import network
from reach_tasks.agents.failures import failure
from reach_tasks.agents.toolbox import Toolbox, load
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

    def _post(self, path: str, body: Object, token: str) -> Object:
        response = None
        with suppress(httpx.RequestError):
            response = self._http.post(path, json=body, headers={"Authorization": f"Bearer {token}"})
        return read_answer(response, self._gateway)

    def report(self, reply_to: str, text: str) -> None:
        with suppress(httpx.TransportError):  # a lost report should not fail the work
            self._http.post(f"/v1/replies/{reply_to.rpartition('/')[2]}/progress", content=text)

    def beat_for_ever(self) -> None:
        while True:
            time.sleep(self._pause_s)
            try:
                self._post("/agent/heartbeat", {"agent_id": self._card["agent_id"]}, self._token)
            except ReachError as error:
                log.warning("a heartbeat failed", cause=str(error))


class _GatewayLink:
    def __init__(self, membership: _Membership, traceparent: str, reply_to: str) -> None:
        self._membership, self.traceparent, self._reply_to = membership, traceparent, reply_to

    def call(self, capability: str, params: Object, options: Object) -> Any:
        return self._membership.client.call(capability, params, traceparent=self.traceparent, **options)

    def progress(self, data: Any) -> None:
        self._membership.report(self._reply_to, encode(data, "progress", settings()))


class _Memory:
    """The latest successful replies, by idempotency key."""

    def __init__(self) -> None:
        self.replies: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0

    def keep(self, key: str, reply: bytes) -> None:
        self.replies[key] = reply
        self._size += len(reply)
        while len(self.replies) > _MOST_REPLIES or self._size > _MOST_REPLY_BYTES:
            self._size -= len(self.replies.popitem(last=False)[1])


class _Server:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox, self._agent = toolbox, toolbox.instantiate()
        card = toolbox.card
        self._schemas = {each.name: Offer(card, each, RetryPolicy()).input_schema for each in card.capabilities}
        self._memory = _Memory()
        self._running: dict[str, asyncio.Task[Object]] = {}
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
        link = _GatewayLink(self.membership, request.headers.get("traceparent", ""), call["reply_to"])
        return Response(await self._once(call, link), media_type="application/json")

    def _objection(self, call: Object) -> str | None:
        """Params that routing let through and this version's schema refuses are meant for another version."""
        schema = None if call.get("stand_in") else self._schemas.get(call["intent"])
        return schema.objection(call["params"], "params") if schema else None

    async def _once(self, call: Object, link: _GatewayLink) -> bytes:
        """A repeated key waits for the run that is under way, and gets its result. A failure is not remembered.

        Nor is it passed on: an attempt that has timed out can make no more calls, and this one can.
        """
        key = call["idempotency_key"]
        while earlier := self._running.get(key):
            await asyncio.wait([earlier])
        if remembered := self._memory.replies.get(key):
            return remembered
        run = self._running[key] = asyncio.create_task(self._run(key, call, link))
        return dumps(await asyncio.shield(run)).encode()

    async def _run(self, key: str, call: Object, link: _GatewayLink) -> Object:
        job = partial(tracing.run_under, link.traceparent, self._toolbox.run, self._agent, call, link, self._wait)
        try:  # in a context of its own, or a context variable would stay on the thread for the next task
            reply = await asyncio.wrap_future(self._threads.submit(contextvars.Context().run, job))
        finally:
            del self._running[key]
        if reply["status"] == "success":
            self._memory.keep(key, dumps(reply).encode())
        return reply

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
