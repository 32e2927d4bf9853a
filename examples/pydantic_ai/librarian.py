"""A Pydantic AI agent, served over A2A. It knows nothing of Reach."""

import os

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from pydantic_ai import Agent
from starlette.applications import Starlette

PORT = int(os.environ.get("PORT", 9100))

agent = Agent(os.environ.get("MODEL", "test"), instructions="Answer questions about the town library, briefly.")


@agent.tool_plain
def opening_hours() -> str:
    """When the library is open."""
    return "Monday to Saturday, 9 to 18"


class Librarian(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        # With the task announced first, no caller has to hold a connection open while the model thinks.
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        answer = await agent.run(context.get_user_input())
        await task.add_artifact([new_text_part(answer.output)])
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


card = AgentCard(
    name="Librarian",
    description="The town library's help desk.",
    version="1.0.0",
    supported_interfaces=[
        AgentInterface(url=f"http://127.0.0.1:{PORT}/", protocol_binding="JSONRPC", protocol_version="1.0")
    ],
    capabilities=AgentCapabilities(),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[
        AgentSkill(
            id="library.ask",
            name="Ask the library",
            description="Answers questions about the town library.",
            tags=["library"],
            examples=["When is the library open?"],
        )
    ],
)
handler = DefaultRequestHandler(Librarian(), InMemoryTaskStore(), card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])

if __name__ == "__main__":
    uvicorn.run(app, port=PORT)
