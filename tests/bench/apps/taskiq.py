import asyncio
import os

import aiohttp
from taskiq import TaskiqEvents
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

URL = os.environ["REACH_REDIS_URL"]
broker = RedisStreamBroker(URL, consumer_id="0").with_result_backend(RedisAsyncResultBackend(URL, result_ex_time=86400))


@broker.on_event(TaskiqEvents.WORKER_STARTUP)
async def open_session(state):
    state.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


@broker.task
async def ask(params):
    async with broker.state.http.post(os.environ["BENCH_AGENT_URL"], json={"params": params}) as response:
        return (await response.json())["result"]


@broker.task
async def think(seconds):
    return await asyncio.sleep(seconds, {"temperature": 21})
