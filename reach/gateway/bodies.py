"""A body that a route would ignore is refused, so that an option in the wrong place is never dropped."""

from fastapi import Request

from reach_routing.common.errors import ReachError

#: What clients send when they have nothing to say.
_EMPTY = (b"", b"{}", b"null")


async def check_body(request: Request) -> None:
    route = request.scope["route"]
    speaks_another_protocol = request.url.path.startswith(("/mcp", "/a2a"))
    if route.body_field or "requestBody" in (route.openapi_extra or ()) or speaks_another_protocol:
        return
    body = b""
    async for chunk in request.stream():
        body += b"".join(chunk.split())
        if not any(each.startswith(body) for each in _EMPTY):  # the rest of it is never read
            raise ReachError("invalid_params", "this route takes no body; any options go in the query")
