"""The fleet as an MCP server and as an A2A agent. Each SDK is large, so its first request is what imports it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from reach_routing.common.errors import not_installed

router = APIRouter(include_in_schema=False)  # each protocol has a specification of its own
_loaded: dict[str, ModuleType] = {}
_importer = ThreadPoolExecutor(1, "import")
#: A2A lets a client send this header in the query instead.
A2aVersion = Annotated[str | None, Query(alias="A2A-Version")]


@router.post("/mcp")
async def mcp_request(request: Request) -> Response:
    response: Response = await (await _protocol("mcp")).serve(request)
    return response


@router.post("/a2a")
@router.post("/a2a/")  # some clients take the URL on the card as a base, and post to its root
async def a2a_request(request: Request, version: A2aVersion = None) -> Response:
    response: Response = await (await _protocol("a2a")).serve(request)
    return response


@router.get("/.well-known/agent-card.json")
async def agent_card(request: Request, version: A2aVersion = None) -> Response:
    response: Response = await (await _protocol("a2a")).serve_card(request)
    return response


async def _protocol(extra: str) -> ModuleType:
    if extra not in _loaded:
        if find_spec(extra) is None:
            raise not_installed("this route of the gateway", extra, extra)
        _loaded[extra] = await asyncio.get_running_loop().run_in_executor(
            _importer, import_module, f"{__name__}.{extra}"
        )
    return _loaded[extra]
