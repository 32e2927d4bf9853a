"""An MCP tool and an A2A agent, on the official SDKs, that reverse a file: `python servers.py mcp|a2a|old PORT`."""

import sys

import httpx
import uvicorn
from a2a.helpers import new_data_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Message, Role
from mcp.server.mcpserver import Context, MCPServer
from starlette.applications import Starlette


def reverse(url, upload_url):
    return httpx.post(upload_url, content=httpx.get(url, trust_env=False).content[::-1], trust_env=False).json()


def serve_mcp(port):
    def tool(doc: dict, ctx: Context) -> dict[str, dict]:
        return {"made": reverse(doc["url"], ctx.request_context.meta["reach"]["upload_url"])}

    server = MCPServer("files", log_level="ERROR")
    server.add_tool(tool, "mcp")
    server.run("streamable-http", port=port)


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        [part] = [each for each in context.message.parts if each.url]
        assert (part.filename, part.media_type) == ("note.txt", "text/plain")
        made = reverse(part.url, context.message.metadata["reach"]["upload_url"])
        parts = [new_data_part({"made": made})]
        await event_queue.enqueue_event(Message(message_id="m", role=Role.ROLE_AGENT, parts=parts))

    async def cancel(self, context, event_queue):
        raise NotImplementedError


def serve_a2a(port, version):
    interface = AgentInterface(url=f"http://127.0.0.1:{port}/", protocol_binding="JSONRPC", protocol_version=version)
    card = AgentCard(
        name="files",
        description="Reverses a file.",
        version="1",
        supported_interfaces=[interface],
        capabilities=AgentCapabilities(),
        skills=[AgentSkill(id=sys.argv[1], name="reverse", description="Reverses a file.")],
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)]
    uvicorn.run(Starlette(routes=routes), port=port, log_level="error")


if sys.argv[1] == "mcp":
    serve_mcp(int(sys.argv[2]))
else:
    serve_a2a(int(sys.argv[2]), "1.0" if sys.argv[1] == "a2a" else "0.3")
