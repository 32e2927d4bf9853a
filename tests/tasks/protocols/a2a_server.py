"""An A2A agent on the official SDK: `python a2a_server.py PORT`. What happens in it is at GET /seen.

It has a card for each way of speaking: at the root, under /rest, /old, /oldrest, /oldest and /streams.
PUT /finish/TAG ends a slow task,
and PUT /down/1 makes it answer 503 until PUT /down/0.
"""

import asyncio
import sys
from collections import defaultdict

import uvicorn
from a2a.helpers import get_data_parts, new_data_part, new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

PORT, WELL_KNOWN = int(sys.argv[1]), "/.well-known/agent-card.json"
SKILLS = ["Chat", "sum", "slow", "pay", "book", "fail", "reject", "two words"]
seen, finished, tags, down = [], defaultdict(asyncio.Event), {}, [False]


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        skill, text = context.message.metadata["skillId"], context.get_user_input()
        params = next(iter(get_data_parts(context.message.parts)), {})
        tag = tags[context.task_id] = params.get("tag")
        seen.append({"tag": tag, "event": "answered" if context.current_task else "started", "task": context.task_id})
        if skill == "Chat":
            return await event_queue.enqueue_event(new_text_message(f"you said {text}"))
        if params.get("hesitates"):
            await finished[f"announce-{tag}"].wait()
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if skill in ("fail", "reject"):
            why = task.new_agent_message([new_text_part("out of paper")])
            return await (task.failed if skill == "fail" else task.reject)(why)
        if skill == "book" and (missing := [name for name in ("city", "date") if name not in params]):
            return await task.requires_input(task.new_agent_message([new_text_part(f"Which {missing[0]}?")]))
        if skill == "write":
            await task.add_artifact([new_text_part("draft")], "story")
            await finished[f"rewrite-{tag}"].wait()
            await task.add_artifact([new_text_part("Hel")], "story")
            await finished[tag].wait()
            await task.add_artifact([new_text_part("lo")], "story", append=True)
            await task.add_artifact([new_data_part({"done": True})])
            return await task.complete()
        if skill in ("slow", "pay"):
            await finished[tag].wait()
        await task.add_artifact(
            [new_data_part({"total": sum(params["of"])} if skill == "sum" else params | {"heard": text})]
        )
        return await task.complete()

    async def cancel(self, context, event_queue):
        seen.append({"tag": tags[context.task_id], "event": "cancelled", "task": context.task_id})
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card(path, binding, version, streaming=False):
    return AgentCard(
        name="clerk",
        description="Does what the tests need.",
        version="1",
        supported_interfaces=[
            AgentInterface(url=f"http://127.0.0.1:{PORT}{path}", protocol_binding=binding, protocol_version=version)
        ],
        capabilities=AgentCapabilities(streaming=streaming),
        skills=[
            AgentSkill(id=name, name=name, description=f"Can {name}.", examples=[f"do {name}"])
            for name in (["write"] if streaming else SKILLS)
        ],
    )


def old_card(**fields):
    return lambda request: JSONResponse({"name": "clerk", "skills": [{"id": name} for name in SKILLS], **fields})


async def finish(request):
    finished[request.path_params["tag"]].set()
    return JSONResponse({})


async def set_down(request):
    down[0] = request.path_params["on"] == "1"
    return JSONResponse({})


newest = card("/rpc", "JSONRPC", "1.0")
handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), newest)
inner = Starlette(
    routes=[
        Route("/seen", lambda request: JSONResponse(seen)),
        Route("/finish/{tag}", finish, methods=["PUT"]),
        Route("/down/{on}", set_down, methods=["PUT"]),
        *create_agent_card_routes(newest),
        *create_agent_card_routes(card("/rest", "HTTP+JSON", "1.0"), card_url=f"/rest{WELL_KNOWN}"),
        *create_agent_card_routes(card("/rpc", "JSONRPC", "0.3"), card_url=f"/old{WELL_KNOWN}"),
        *create_agent_card_routes(card("/rpc", "JSONRPC", "1.0", True), card_url=f"/streams{WELL_KNOWN}"),
        Route("/oldest/.well-known/agent.json", old_card(url="/rpc", protocolVersion="0.2.5")),
        Route(f"/oldrest{WELL_KNOWN}", old_card(url="/v03", protocolVersion="0.3.0", preferredTransport="REST")),
        *create_rest_routes(handler, path_prefix="/v03", enable_v0_3_compat=True)[:-1],  # the last takes every path
        *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True),
        *create_rest_routes(handler, path_prefix="/rest"),
    ]
)


async def app(scope, receive, send):
    if down[0] and scope.get("method") == "POST":
        seen.append({"event": "turned away"})
        return await JSONResponse({}, 503)(scope, receive, send)
    return await inner(scope, receive, send)


uvicorn.run(app, port=PORT, log_level="error")
