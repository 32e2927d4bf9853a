"""A server's tools, as what it offers."""

from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types
from mcp import Client
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from reach_routing.common.errors import spell
from reach_routing.common.payload import Object
from reach_routing.fleet.discovery import Listed, Listing, left_out
from reach_routing.model import outcomes
from reach_routing.model.schemas import spelled_out
from reach_tasks.protocols.call import Failed
from reach_tasks.protocols.mcp.http_transport import current_exchange

_MOST_PAGES, _MOST_TOOLS = 100, 5000


async def list_tools(client: Client) -> Listing:
    listing, cursor = Listing(warnings=current_exchange.get().warnings), None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        listing.entries += map(_listed, page.tools)
        if not (cursor := page.next_cursor):
            return listing
        if len(listing.entries) + len(listing.warnings) > _MOST_TOOLS:
            break
    raise Failed(outcomes.invalid(f"its list of tools goes on past {_MOST_PAGES} pages or {_MOST_TOOLS:,} tools"))


def _listed(tool: mcp_types.Tool) -> Listed:
    hints = tool.annotations or mcp_types.ToolAnnotations()
    return Listed(
        name=tool.name,
        description=tool.description or tool.title or "",
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        at_most_once=not (hints.read_only_hint or hints.idempotent_hint),
    )


def _with_object_schemas(tool: Any) -> Any:
    """Servers write `{}` or nothing for a tool with no params, and null for an empty part."""
    if not isinstance(tool, dict):
        return tool
    fixed = tool | {"inputSchema": tool.get("inputSchema") or {}}
    for key in ("inputSchema", "outputSchema"):
        if isinstance(schema := fixed.get(key), dict):
            schema = {name: it for name, it in schema.items() if it is not None}
            if key == "inputSchema":
                schema = {"type": "object"} | schema
            fixed[key] = spelled_out(schema)
    return fixed


def _accepted(tool: Any, page: Object, version: str) -> Any:
    """Before 2026-07-28, the SDK takes only an object's output schema. A tool can do without one."""
    try:
        validate_server_result("tools/list", version, page | {"tools": [tool]})
    except ValidationError as invalid:
        if invalid.errors()[0]["loc"][2:3] != ("outputSchema",):
            raise
        return _accepted({key: it for key, it in tool.items() if key != "outputSchema"}, page, version)
    return tool


async def usable_tools(message: Any, send: Callable[[Any], Awaitable[Object]]) -> Object:
    """The SDK would refuse a whole list for one bad tool."""
    result = await send(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    version, usable = message.context.protocol_version, []
    for tool in result["tools"][: _MOST_TOOLS + 1]:
        tool = _with_object_schemas(tool)
        try:
            tool = _accepted(tool, result, version)
            cause = find_invalid_x_mcp_header(tool["inputSchema"])
            if (tool.get("execution") or {}).get("taskSupport") == "required":
                cause = "it only runs as an MCP task, which Reach does not start"
        except ValidationError as invalid:
            if (place := invalid.errors()[0]["loc"])[:1] != ("tools",):
                raise
            cause = f"{spell(place[2:]) or 'it'}: {invalid.errors()[0]['msg']}"
        if cause:
            current_exchange.get().warnings.append(
                left_out(tool.get("name") if isinstance(tool, dict) else tool, cause)
            )
        else:
            usable.append(tool)
    return result | {"tools": usable}
