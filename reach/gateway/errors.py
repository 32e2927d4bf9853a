"""Every error leaves the gateway as `{"error": {"code", "message"}}`."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from reach.gateway.answering import answer
from reach.gateway.shapes import ErrorReply
from reach_routing.common.errors import ReachError
from reach_routing.common.fields import mistake_of

_STATUSES = {
    400: "invalid_json invalid_query",
    401: "unauthenticated",
    402: "budget_exceeded",
    403: "permission_denied",
    404: """not_found agent_not_found capability_not_found handover_not_found revision_not_found rollout_not_found
        file_not_found step_not_found task_not_found token_not_found""",
    405: "method_not_allowed",
    409: """agent_in_use already_happened call_cycle cancelled capability_conflict idempotency_conflict
        max_hop_exceeded question_closed rollout_running session_busy stale_reply task_finished task_not_failed
        task_unfinished token_exists would_repeat""",
    412: "stale_revision",
    413: "too_large",
    428: "revision_required",
    500: "internal_error",
    501: "not_installed",
    503: "overloaded store_unavailable store_unsafe",
}
_STATUS_OF = {code: status for status, codes in _STATUSES.items() for code in codes.split()}
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "Refused; the message gives the cause."},
    503: {"model": ErrorReply, "description": "Redis or the archive is away, or Redis is nearly full; try again."},
}


def reply(error: ReachError) -> Response:
    status = _STATUS_OF.get(error.code, 422)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return answer(error.written(), status, headers)


def install(app: FastAPI) -> None:
    @app.exception_handler(ReachError)
    async def refused(request: Request, error: ReachError) -> Response:
        return reply(error)

    @app.exception_handler(ClientDisconnect)
    async def left(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)  # nobody reads it

    @app.exception_handler(Exception)
    async def fault(request: Request, error: Exception) -> Response:
        return reply(ReachError("internal_error", "a fault in the gateway; its log says where"))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, invalid: RequestValidationError) -> Response:
        error = invalid.errors()[0]
        if error["type"] == "json_invalid":
            cause = f"the body is not JSON: {error['ctx']['error']}, at character {error['loc'][-1]}"
            return reply(ReachError("invalid_json", cause))
        mistake = mistake_of(error | {"loc": error["loc"][1:] or error["loc"]})
        code = "invalid_workflow" if mistake.path[:1] == ("steps",) else "invalid_params"
        return reply(ReachError("invalid_card" if request.url.path == "/agent/register" else code, str(mistake)))

    @app.exception_handler(HTTPException)
    async def plain(request: Request, error: HTTPException) -> Response:
        if isinstance(error.__cause__, ReachError):  # raised while the body was being read
            return reply(error.__cause__)
        code = _STATUSES.get(error.status_code, "invalid_params").split()[0]
        cause = "the body is not JSON in UTF-8, or nests too deep" if code == "invalid_json" else error.detail
        response = reply(ReachError(code, cause))
        response.headers.update(error.headers or {})
        return response
