import asyncio
import os
import time
from pathlib import Path

from reach import Agent, Context, tool


def note(word):
    with Path("journal").open("a") as journal:
        print(word, file=journal)


class Crowd(Agent):
    name = "crowd"
    attempts_per_process = 100
    retry_policy = {"max_retries": 0}

    def __init__(self):
        if Path("broken").exists():
            note("broken")
            raise RuntimeError("no model")

    @tool
    async def wait(self, gate: str, ctx: Context) -> dict:
        note(gate)
        while not Path(gate).exists():
            await asyncio.sleep(0.05)
        return {"pid": os.getpid(), "attempt": ctx.attempt}

    @tool(at_most_once=True)
    async def pay(self, gate: str, ctx: Context) -> dict:
        return await self.wait(gate, ctx)

    @tool(timeout_ms=1500)
    async def hurry(self, gate: str, ctx: Context) -> dict:
        return await self.wait(gate, ctx)

    @tool
    def poll(self, gate: str) -> dict:
        note(gate)
        while not Path(gate).exists():
            time.sleep(0.05)
        return {"pid": os.getpid()}

    @tool(timeout_ms=300)
    async def overrun(self) -> None:
        try:
            await asyncio.sleep(60)
        finally:
            note("cleaned up")

    @tool(timeout_ms=300)
    def hang(self) -> None:
        time.sleep(60)

    @tool(timeout_ms=3500)
    async def block(self) -> None:
        async def in_a_subtask():
            note("blocking")
            time.sleep(60)

        await asyncio.gather(in_a_subtask())

    @tool
    def crash(self) -> None:
        if not Path("mended").exists():
            Path("broken").touch()
            os._exit(1)
