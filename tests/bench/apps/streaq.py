import asyncio
import os
import sys
from contextlib import asynccontextmanager

import aiohttp
from streaq import Worker


@asynccontextmanager
async def session():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        yield http


SLOTS = int(sys.argv[1]) if __name__ == "__main__" else 1
worker = Worker(os.environ["REACH_REDIS_URL"], concurrency=SLOTS, lifespan=session, anyio_kwargs={"use_uvloop": True})


@worker.task(name="ask")
async def ask(params):
    async with worker.context.post(os.environ["BENCH_AGENT_URL"], json={"params": params}) as response:
        return (await response.json())["result"]


@worker.task(name="think")
async def think(seconds):
    return await asyncio.sleep(seconds, {"temperature": 21})


if __name__ == "__main__":
    worker.run_sync()  # `streaq run` would also log two lines for each task
