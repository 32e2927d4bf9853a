"""The fleet as an MCP server, over streamable HTTP. Each request gets a server of its own, with its caller's tools."""

import json
import logging
import secrets
import uuid
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import anyio
from fastapi import Request, Response
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import Message, Receive, Scope, Send

from reach.gateway.answering import public_url
from reach.gateway.blocking import blocking
from reach.gateway.files import in_thread
from reach.gateway.guard import authenticate
from reach.gateway.interop import files
from reach.gateway.interop.mcp import resources, shapes
from reach.gateway.interop.progress import progress_of
from reach.gateway.interop.skills import AllowedSkills, Skill
from reach.gateway.waiting import SETTLED, ClientLeft, event_batches, settled_document, watcher
from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.request_dedup import Memo
from reach_tasks.lifecycle import gateway_submit, managing, reading
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing

_PAGE = 1000
_VERSION = version("agent-reach-celery")
_LOOPBACK = [f"http://{host}{port}" for host in ("localhost", "127.0.0.1", "[::1]") for port in ("", ":*")]

logging.getLogger("mcp.server").setLevel(logging.ERROR)  # its warnings are about clients' mistakes, and quote them


async def serve(request: Request) -> Response:
    body = await request.body()
    files.gateway_url.set(public_url(request))
    return _Exchange(request, body, await blocking(AllowedSkills, request.scope["caller"]))


class _Exchange(Response):
    def __init__(self, request: Request, body: bytes, allowed: AllowedSkills) -> None:
        super().__init__()
        self.request, self.asked, self.allowed = request, body, allowed
        #: Before 2026-07-28, a cancel is a request of its own. This id tells one client's cancels from another's.
        self.client = request.headers.get("mcp-session-id")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request", "body": self.asked}]
        method, params = _peek(self.asked)

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_id(message: Message) -> None:
            if method == "initialize" and message.get("status") == 200:
                message["headers"] = [*message["headers"], (b"mcp-session-id", secrets.token_hex(16).encode())]
            await send(message)

        if method == "notifications/cancelled" and self.client:
            await blocking(self._cancel_call, params.get("requestId"))
        async with (manager := self._manager()).run():
            await manager.handle_request(scope, receive_again, send_with_id)

    def _manager(self) -> StreamableHTTPSessionManager:
        server: Server[Any] = Server(
            "agent-reach",
            title="Agent-Reach",
            version=_VERSION,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_list_resources=resources.list_none,
            on_read_resource=partial(resources.read, self.allowed.caller),
            get_tool_input_schema=self._schema,
        )
        public = urlsplit(settings().public_url)
        origins = TransportSecuritySettings(
            validate_host=False, allowed_origins=[f"{public.scheme}://{public.netloc}", *_LOOPBACK]
        )
        # The guard has bounded the body already.
        return StreamableHTTPSessionManager(
            server, stateless=True, security_settings=origins, max_request_body_size=len(self.asked) + 1
        )

    def _schema(self, name: str) -> Object | None:
        with suppress(ReachError):
            return self.allowed.find(name).input_schema
        return None

    async def _list(
        self, context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        after = (params and params.cursor) or ""
        rest = [(name, skill) for name, skill in self.allowed.skills().items() if name > after]
        return types.ListToolsResult(
            tools=[shapes.tool(name, skill, self.allowed.catalog) for name, skill in rest[:_PAGE]],
            next_cursor=rest[_PAGE - 1][0] if len(rest) > _PAGE else None,
        )

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            skill = self.allowed.find(params.name)
        except ReachError as error:
            raise MCPError(types.INVALID_PARAMS, str(error), {"code": error.code}) from None
        try:
            if (arguments := params.arguments) and files.file_params(skill.input_schema):
                arguments = await in_thread(files.store_data_urls, arguments, skill.input_schema, self.allowed.caller)
            document = await self._run(context, _submission(skill, arguments, context.meta))
        except ReachError as error:
            return shapes.refusal(error)
        return shapes.result(document, skill, any_json=context.protocol_version in MODERN_PROTOCOL_VERSIONS)

    async def _run(self, context: ServerRequestContext[Any], submission: Submission) -> Object:
        caller, traceparent = self.allowed.caller, self._traceparent(context.meta)
        task_id, is_repeatable = (
            str(uuid.uuid4()),
            submission.idempotency_key or gateway_submit.is_nested(caller, traceparent),
        )

        def submit(ledger: Ledger) -> None:
            nonlocal task_id
            task_id = gateway_submit.submit_as(ledger, submission, Origin(caller, task_id), traceparent)
            if self.client:
                with suppress(ReachError):  # the task is stored, so its caller must hear of it
                    self._memo(ledger, context.request_id).write(task_id)

        with anyio.CancelScope(shield=True):
            await blocking(submit)
        try:
            if "progress_token" in (context.meta or {}):
                with suppress(StoreUnavailable):  # the wait below outlives a restart of Redis
                    await self._report_progress(context, task_id)
            document = await settled_document(task_id, float("inf"), self.request)
        except (anyio.get_cancelled_exc_class(), ClientLeft):
            # From 2026-07-28, hanging up is how a client cancels. One that can rejoin its task may be back.
            if context.protocol_version in MODERN_PROTOCOL_VERSIONS and not (is_repeatable or watcher.closed):
                with anyio.CancelScope(shield=True), suppress(ReachError):
                    await blocking(managing.cancel, task_id, caller.name)
            raise
        if self.client:
            with suppress(ReachError):
                await blocking(lambda ledger: self._memo(ledger, context.request_id).erase())
        return document

    async def _report_progress(self, context: ServerRequestContext[Any], task_id: str) -> None:
        async for batch in event_batches(task_id):
            with suppress(StoreUnavailable):
                await authenticate(self.request.headers)
            for event in batch:
                if words := progress_of(event):
                    await context.session.report_progress(event["id"], message=words)
            if any(event["type"] == "call_handed_over" for event in batch) and "nested_handovers" in await blocking(
                reading.get_task, task_id
            ):
                return
            if watcher.closed or (
                any(event["type"] == "handed_over" or "question_id" in event for event in batch)
                and (await blocking(reading.open_task, task_id, self.allowed.caller)).state.status in SETTLED
            ):
                return

    def _traceparent(self, meta: Any) -> str | None:
        """MCP's own SDKs carry a trace in `_meta`, on every call. It counts there when it names an attempt."""
        carried = {name: str(value) for name, value in (meta or {}).items()}
        return tracing.caller_in(carried if tracing.lease_in(carried) else self.request.headers)

    def _memo(self, ledger: Ledger, request_id: object) -> Memo:
        return ledger.dedup.memo("mcp", self.allowed.caller.owner, self.client, request_id)

    def _cancel_call(self, ledger: Ledger, request_id: object) -> None:
        if task_id := self._memo(ledger, request_id).read():
            with suppress(ReachError):  # it has just ended
                managing.cancel(ledger, task_id, self.allowed.caller.name)


def _peek(body: bytes) -> tuple[object, Object]:
    """The method and params, if they can be read. It is for the SDK to say what is wrong with them."""
    with suppress(ValueError, RecursionError):
        match json.loads(body):
            case {"method": method, "params": dict(params)}:
                return method, params
    return None, {}


def _submission(skill: Skill, arguments: Object | None, meta: Any) -> Submission:
    options = (meta or {}).get("reach", {})
    if not isinstance(options, dict) or options.keys() & {"capability", "workflow", "params"}:
        raise ReachError("invalid_params", "_meta.reach: should be an object of options, such as session_id")
    return Submission.of(options | {skill.kind: skill.name, "params": arguments})
