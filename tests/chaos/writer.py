"""The campaign's agent that streams, with all its attempts in one process, and its readers."""

import asyncio
import os
import uuid

import httpx

from reach import Agent, Context, Retryable, tool
from tests.chaos.jobs import STORY_CHUNKS


class Writer(Agent):
    name, attempts_per_process = "writer", 200

    def __init__(self):
        self._http = httpx.AsyncClient(base_url=os.environ["CHAOS_AGENT_URL"], trust_env=False, timeout=60)

    @tool(name="writer.tell")
    async def tell(self, job: int, step: str, ctx: Context) -> str:
        """Each run marks its chunks, and gives its mark as the result."""
        mark = uuid.uuid4().hex
        for number in range(STORY_CHUNKS):
            ctx.stream([mark, number])
            await asyncio.sleep(0.05)
        if "result" not in (await self._http.post("/", json={"params": {"job": job, "step": step}})).json():
            raise Retryable("refused")
        return mark


async def read(events):
    """What a reader that obeys resets is left with."""
    story = {"chunks": [], "resets": 0}
    async for event in events:
        if event["type"] == "chunk":
            story["chunks"].append(event["data"])
        elif event["type"] == "reset":
            story |= {"chunks": [], "resets": story["resets"] + 1}
        else:
            story["result"] = event["task"]["result"]
    return story
