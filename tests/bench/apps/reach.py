import asyncio

from reach import Agent, tool


class Thinker(Agent):
    name = "thinker"
    attempts_per_process = 2000

    @tool(name="think")
    async def think(self, seconds: float) -> dict:
        return await asyncio.sleep(seconds, {"temperature": 21})
