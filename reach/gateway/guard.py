"""Authentication. A token is checked before any body is read, and a route is closed unless it is named here."""

import re
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reach.gateway import errors
from reach.gateway.blocking import blocking_anonymous
from reach_routing.common.errors import ReachError
from reach_routing.fleet.access import Caller, denied
from reach_tasks.files import links
from reach_tasks.fleet import tokens
from reach_tasks.settings import settings

OPEN_PATHS = ("/", "/healthz", "/readyz")
TICKETS = "/v1/streams/"
OPEN_PREFIXES = ("/console/", "/v1/replies/", TICKETS, links.PATH)
_is_upload = re.compile(r"/v1/(replies/[^/]+/)?files").fullmatch
#: A body holds params, metadata and JSON's escapes, so it may be this many times the payload limit.
BODY_SLACK = 4


def bearer(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def authenticate(headers: Headers) -> Caller:
    if not (token := bearer(headers)):
        raise ReachError("unauthenticated", "send a token as `Authorization: Bearer TOKEN`")
    if tokens.is_admin_token(token):
        return tokens.ADMIN
    if caller := await blocking_anonymous(tokens.holder_of, token):
        return caller
    raise ReachError("unauthenticated", "this token is unknown or revoked")


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        headers, path = MutableHeaders(scope=scope), scope["path"]
        limit = (
            "max_fleet_bytes" if path == "/v1/fleet" else "max_file_bytes" if _is_upload(path) else "max_payload_bytes"
        )
        most = getattr(settings(), limit) * (BODY_SLACK if limit == "max_payload_bytes" else 1)
        size = 0

        def too_large() -> ReachError:
            return settings().refusal(limit, "the body")

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > most:
                raise too_large()
            return message

        try:
            if path not in OPEN_PATHS and not path.startswith(OPEN_PREFIXES):
                scope["caller"] = caller = await authenticate(headers)
                if caller.role == "monitor" and path != "/metrics":
                    raise denied("a monitor's token reads /metrics, and nothing else")
            if int(headers.get("content-length", 0)) > most:
                raise too_large()
        except ReachError as error:
            await errors.reply(error)(scope, receive, send)
            return
        # Every other body is JSON, whatever `curl -d` calls it. There are no cookies, so no form can be forged.
        if not _is_upload(path):
            headers["content-type"] = "application/json"
        await self.app(scope, receive_within_limit, send)


class _Role(HTTPBearer):
    """Gives the caller if their role is listed, and puts the bearer scheme in the OpenAPI document."""

    def __init__(self, *roles: str) -> None:
        super().__init__(scheme_name="token")
        self.roles = roles

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        caller: Caller = request.scope["caller"]
        if caller.role not in self.roles:
            raise denied(f"this needs the role {' or '.join(self.roles)}, and the token's is {caller.role}")
        return caller


Anyone = Annotated[Caller, Depends(_Role("producer", "agent", "operator", "admin"))]
Monitor = Annotated[Caller, Depends(_Role("monitor", "operator", "admin"))]
Operator = Annotated[Caller, Depends(_Role("operator", "admin"))]
Admin = Annotated[Caller, Depends(_Role("admin"))]
AgentOrAdmin = Annotated[Caller, Depends(_Role("agent", "admin"))]
