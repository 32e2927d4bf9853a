"""An MCP server on the official SDK: `python mcp_server.py PORT`. What happens in it is at GET /seen.

/mcp speaks the newest version. /old/mcp has only the handshake and sessions of the earlier ones.
"""

import json
import sys
from typing import Any

import anyio
import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from mcp_types import MISSING_REQUIRED_CLIENT_CAPABILITY, ToolAnnotations
from pydantic import BaseModel
from starlette.responses import JSONResponse, PlainTextResponse

server, seen = MCPServer("tools", log_level="ERROR"), []
READS = ToolAnnotations(read_only_hint=True)


class Weather(BaseModel):
    city: str
    degrees: int


@server.tool(name="getWeather", annotations=READS)
async def weather(city: str) -> Weather:
    """The weather in a city."""
    return Weather(city=city, degrees=21)


@server.tool(annotations=READS)
async def echo(value: Any) -> dict[str, Any]:
    return {"value": value}


@server.tool(annotations=READS, structured_output=False)
async def write(size: int, picture: bool = False):
    return ["x" * size, *([Image(data=b"png", format="png")] if picture else [])]


@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
async def refuse(tag: str) -> str:
    seen.append({"tag": tag, "event": "started"})
    raise ToolError("no such account")


@server.tool()
async def halfway(tag: str) -> str:
    seen.append({"tag": tag, "event": "started"})
    raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, "needs elicitation")


async def slowly(tag: str, seconds: float = 0) -> str:
    seen.append({"tag": tag, "event": "started"})
    try:
        await anyio.sleep(seconds)
    except anyio.get_cancelled_exc_class():
        seen.append({"tag": tag, "event": "cancelled"})
        raise
    return "done"


server.add_tool(slowly, "pay")
server.add_tool(slowly, "ping")
server.add_tool(slowly, "wait", annotations=READS)


@server.custom_route("/seen", ["GET"])
async def show(request):
    return JSONResponse(seen)


@server.custom_route("/tools/{name}", ["PUT", "DELETE"])
async def change(request):
    name = request.path_params["name"]
    server.add_tool(slowly, name, annotations=READS) if request.method == "PUT" else server.remove_tool(name)
    return JSONResponse({})


inner = server.streamable_http_app()


async def app(scope, receive, send):
    if scope.get("method") != "POST":
        return await inner(
            scope | {"path": scope["path"].removeprefix("/old")} if "path" in scope else scope, receive, send
        )
    chunks = [await receive()]
    while chunks[-1].get("more_body"):
        chunks.append(await receive())
    message = json.loads(b"".join(chunk["body"] for chunk in chunks))
    headers = {name.decode(): value.decode() for name, value in scope["headers"]}
    arguments = message.get("params", {}).get("arguments", {})
    seen.append(
        {"path": scope["path"], "method": message.get("method"), "headers": headers, "about": arguments.get("tag")}
    )
    if scope["path"].startswith("/old") and message.get("method") == "server/discover":
        return await PlainTextResponse("no session", 400)(scope, receive, send)
    if (status := str(arguments.get("tag")).partition("-")[0]).isdigit():
        return await PlainTextResponse("from a proxy", int(status))(scope, receive, send)

    async def again():
        return chunks.pop(0) if chunks else await receive()

    return await inner(scope | {"path": scope["path"].removeprefix("/old")}, again, send)


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
