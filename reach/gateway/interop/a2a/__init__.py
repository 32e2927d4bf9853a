"""The fleet as an A2A agent, over JSON-RPC. The SDK speaks the protocol; the ledger is the only task store."""

import hashlib
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import DefaultServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from a2a.utils.task import validate_history_length, validate_page_size
from fastapi import Request, Response
from google.protobuf.json_format import MessageToDict

from reach.gateway import answering
from reach.gateway.answering import public_url
from reach.gateway.blocking import blocking
from reach.gateway.interop import files
from reach.gateway.interop.a2a import messages, shapes, tasks
from reach.gateway.interop.a2a.tasks import Snapshot
from reach.gateway.interop.a2a.waiting import settled, stream
from reach.gateway.interop.skills import AllowedSkills
from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_tasks.ledger import Ledger
from reach_tasks.telemetry import tracing

_ERRORS: dict[str, type[errors.A2AError]] = {
    "task_not_found": errors.TaskNotFoundError,
    "task_finished": errors.TaskNotCancelableError,
    "permission_denied": errors.InvalidRequestError,
    "unauthenticated": errors.InvalidRequestError,
    "overloaded": errors.InternalError,
    "store_unavailable": errors.InternalError,
    "store_unsafe": errors.InternalError,
}

# Apart from faults, the SDK logs clients' mistakes, and quotes their params.
for _name in ("a2a.server.routes.jsonrpc_dispatcher", "a2a.compat.v0_3.jsonrpc_adapter"):
    logging.getLogger(_name).addFilter(lambda record: str(record.msg).startswith(("Unhandled", "Error during")))


async def serve(request: Request) -> Response:
    await request.body()  # so that one too large is refused as on any other route
    files.gateway_url.set(public_url(request))
    return await _dispatcher.handle_requests(request)


async def serve_card(request: Request) -> Response:
    """Each token gets a card of its own, with the skills that it may call."""
    # A 0.3 client needs fields that a strict 1.0 reader refuses.
    is_old = (request.query_params.get("A2A-Version") or request.headers.get("a2a-version", "")).startswith("0.3")
    as_json: Callable[[types.AgentCard], Object] = agent_card_to_dict if is_old else MessageToDict

    def written(ledger: Ledger) -> Object:
        return as_json(
            shapes.card(AllowedSkills(ledger, request.scope["caller"]), f"{public_url(request).rstrip('/')}/a2a")
        )

    response = answering.answer(await blocking(written))
    tag = f'"{hashlib.sha256(response.body).hexdigest()[:32]}"'
    response = Response(status_code=304) if request.headers.get("if-none-match") == tag else response
    response.headers.update({"ETag": tag, "Cache-Control": "private, max-age=1", "Vary": "Authorization, A2A-Version"})
    return response


@contextmanager
def _as_caller(context: ServerCallContext) -> Iterator[tuple[Request, Caller]]:
    """Gives the request and its caller, and turns a `ReachError` into A2A's own error."""
    request = context.state["request"]
    try:
        yield request, request.scope["caller"]
    except messages.Unsupported as error:
        raise errors.UnsupportedOperationError(error.message) from None
    except ReachError as error:
        raise _ERRORS.get(error.code, errors.InvalidParamsError)(str(error), {"code": error.code}) from None


class _Handler(RequestHandler):
    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        with _as_caller(context) as (request, caller):
            snapshot = await _handle(params, request, caller)
            return shapes.task(
                snapshot if params.configuration.return_immediately else await settled(snapshot, request)
            )

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _as_caller(context) as (request, caller):
            snapshot = await _handle(params, request, caller)
            async for event in stream(snapshot, request, from_the_start=not params.message.task_id, until_asked=True):
                yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _as_caller(context) as (request, caller):
            snapshot = await blocking(tasks.load, params.id, caller)
            if snapshot.has_ended:
                raise errors.UnsupportedOperationError(f"task {snapshot.id} has ended; get it instead")
            async for event in stream(snapshot, request, from_the_start=False, until_asked=False):
                yield event

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        validate_history_length(params)
        with _as_caller(context) as (_, caller):
            return shapes.task(await blocking(tasks.load, params.id, caller))

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        with _as_caller(context) as (_, caller):
            return shapes.task(await blocking(tasks.cancel, params.id, caller))

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else 50
        validate_page_size(size)
        validate_history_length(params)

        def wanted(snapshot: Snapshot) -> bool:
            return (
                params.context_id in ("", snapshot.context_id)
                and params.status in (types.TaskState.TASK_STATE_UNSPECIFIED, shapes.state(snapshot))
                and shapes.changed_at(snapshot) >= params.status_timestamp_after.ToMilliseconds()
            )

        with _as_caller(context) as (_, caller):
            found, after = await blocking(tasks.page, caller, size, answering.position(params.page_token), wanted)
        return types.ListTasksResponse(
            tasks=[shapes.task(snapshot, with_result=params.include_artifacts) for snapshot in found],
            next_page_token=answering.cursor_at(after) if after else "",
            page_size=size,
            total_size=len(found),
        )

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("the card already has all that this token may call")

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push


async def _handle(params: types.SendMessageRequest, request: Request, caller: Caller) -> Snapshot:
    validate_history_length(params.configuration)
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError
    incoming = shapes.client_message(params.message, await request.body(), tracing.caller_in(request.headers))
    return await blocking(messages.handle, incoming, caller)


class _WithRequest(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["request"] = request
        return context


_dispatcher = JsonRpcDispatcher(_Handler(), _WithRequest(), enable_v0_3_compat=True)
