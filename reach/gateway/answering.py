"""Sending JSON, whole or a page at a time."""

import base64
import json
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import TypeAdapter, ValidationError

from reach_routing.common.errors import ReachError
from reach_tasks.settings import settings

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(description="From the `Link` header of the page before.")]
_position = TypeAdapter(tuple[Annotated[int, Query(ge=0, le=10**15)], str])


def answer(data: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """A JSON response that bypasses FastAPI's encoder, which would walk every payload."""
    return Response(
        json.dumps(data, ensure_ascii=False).encode(errors="backslashreplace"), status, headers, "application/json"
    )


def public_url(request: Request) -> str:
    """Where this client finds the gateway. A plain `REACH_PUBLIC_URL` is often a name that only agents resolve."""
    if settings().public_url.startswith("https:"):
        return settings().public_url.rstrip("/")
    is_behind_tls = request.headers.get("x-forwarded-proto", "").startswith("https")
    return str(request.base_url.replace(scheme="https") if is_behind_tls else request.base_url).rstrip("/")


def page(rows: object, position: tuple[int, str] | None, request: Request) -> Response:
    if position is None:
        return answer(rows)
    following = request.url.include_query_params(cursor=cursor_at(position))
    return answer(rows, headers={"Link": f'<{following.path}?{following.query}>; rel="next"'})


def page_by_name(rows: list[dict[str, Any]], key: str, limit: int, cursor: str | None, request: Request) -> Response:
    """For rows that are sorted by `key`."""
    after = position(cursor)
    rows = [row for row in rows if after is None or row[key] > after[1]]
    return page(rows[:limit], (0, rows[limit - 1][key]) if len(rows) > limit else None, request)


def cursor_at(position: tuple[int, str]) -> str:
    return base64.urlsafe_b64encode(_position.dump_json(position)).decode()


def position(cursor: str | None) -> tuple[int, str] | None:
    try:
        return _position.validate_json(base64.urlsafe_b64decode(cursor)) if cursor else None
    except (ValueError, ValidationError):
        raise ReachError("invalid_params", "cursor: should come from a Link header") from None
