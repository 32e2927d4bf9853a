"""`reach serve`: a Python agent as an HTTP agent. It needs a token and a gateway, and no Redis."""

import asyncio
import contextvars
import json
import threading
import uuid
from collections import OrderedDict
from collections.abc import AsyncIterator

import uvicorn
from standardwebhooks import WebhookVerificationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from reach.conversations import gateway_url
from reach.local.listening import listen
from reach.serve_link import GatewayLink, Registration
from reach.serve_runs import RESET, Reply, Run, as_response
from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps
from reach_routing.model.catalog import Offer
from reach_routing.model.outcomes import Kind
from reach_routing.model.policies import RetryPolicy
from reach_tasks.agents.failures import failure
from reach_tasks.agents.shared_instance import SharedInstance
from reach_tasks.agents.toolbox import Toolbox, Wait, load
from reach_tasks.files.access import during_attempt
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing
from reach_tasks.telemetry.logs import log, start_logging

_MOST_REPLIES, _MOST_REPLY_BYTES = 10_000, 256 * 1024 * 1024


class _ReplyCache:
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
        self._at_most_once = {each.name for each in card.capabilities if each.at_most_once}
        self._cache = _ReplyCache()
        self._running: dict[str, Run] = {}
        self._shared = SharedInstance()  # its loop is apart from the server's, which a tool must not block
        threading.Thread(target=self._shared.run_loop, daemon=True).start()
        self.registration: Registration

    async def handle(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > 2 * settings().max_gather_bytes:
                return JSONResponse({"error": "the body is too large"}, 413)
        try:
            self.registration.verifier.verify(bytes(body), dict(request.headers), json_parse=False)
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
        """Runs the tool once for each idempotency key: a repeat joins that run, and gets its chunks and result.

        If the joined run fails, the tool runs again. That run may have failed only because its own attempt had ended.
        It also runs again if it caught such an error and went on, unless it is at-most-once.
        """
        key, has_streamed = call["idempotency_key"], False
        while True:
            run = self._running.get(key) or self._cache.runs.get(key)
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
        is_once, loop = call["intent"] in self._at_most_once, asyncio.get_running_loop()
        has_session = bool(call["context"].get("session_id")) and not is_once
        link = GatewayLink(self.registration, traceparent, call["reply_to"], run.stream, has_session=has_session)

        def job(wait: Wait) -> None:
            try:
                with during_attempt(link):
                    reply = tracing.run_under(traceparent, self._toolbox.run, self._agent, call, link, wait)
            except BaseException as error:
                reply = failure("failed_retryable", f"the tool raised {type(error).__name__}", midway=True)
            if link.unsent_warnings:
                reply["warnings"] = [*reply.get("warnings", ()), *link.unsent_warnings]
            loop.call_soon_threadsafe(self._end, key, reply, is_once or not link.was_cut_off)

        # In an empty context, so that nothing of this request's reaches the tool.
        contextvars.Context().run(self._shared.start, uuid.uuid4().hex, job, is_async=self._toolbox.is_async(call))
        return run

    def _end(self, key: str, reply: Object, may_be_kept: bool) -> None:
        run, is_success = self._running.pop(key), may_be_kept and reply["status"] in ("success", "forward")
        run.end(Reply(dumps(reply).encode(errors="backslashreplace"), is_success))
        if is_success:
            self._cache.keep(key, run)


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
    server.registration = Registration(gateway, token.get_secret_value().strip(), card)
    threading.Thread(target=server.registration.send_heartbeats, daemon=True).start()
    log.info("agent ready", agent_id=toolbox.card.agent_id, url=url)
    app = Starlette(routes=[Route("/{anywhere:path}", server.handle, methods=["POST"])])
    config = uvicorn.Config(app, http="h11", log_config=None, access_log=False, timeout_keep_alive=65)
    uvicorn.Server(config).run([listener])
