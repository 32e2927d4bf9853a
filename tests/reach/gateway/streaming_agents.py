"""Agents for test_streams.py. A `gate` is a file that the tool waits for."""

import asyncio
import time
from pathlib import Path

from reach import Agent, Context, Retryable, tool


def await_gate(gate):
    while gate and not Path(gate).exists():
        time.sleep(0.02)


class Writer(Agent):
    name = "writer"
    attempts_per_process = 50

    @tool(name="write")
    def write(self, ctx: Context, before: list, after: tuple = (), gate: str = "", fails: int = 0) -> int:
        for chunk in before:
            ctx.stream(chunk)
        await_gate(gate)
        if ctx.attempt <= fails:
            raise Retryable("not yet")
        for chunk in after:
            ctx.stream(chunk)
        return ctx.attempt

    @tool(name="count")
    async def count(self, ctx: Context, to: int) -> None:
        for number in range(to):
            ctx.stream(number)
            await asyncio.sleep(0)

    @tool(name="flood")
    def flood(self, ctx: Context, sizes: list[list[int]]) -> str:
        """One list of sizes for each attempt."""
        for size in sizes[ctx.attempt - 1]:
            ctx.stream("x" * (size - 2))
        if ctx.attempt < len(sizes):
            raise Retryable("once more")
        return "done"

    @tool(name="misuse")
    def misuse(self, ctx: Context) -> None:
        ctx.stream({"when": {1, 2}})


def relay(ctx, params, stream, fails):
    ctx.stream("(")
    result = ctx.call("write", params, stream=stream)
    if ctx.attempt <= fails:
        raise Retryable("not yet")
    ctx.stream(")")
    return result


class Caller(Agent):
    name = "caller"
    may_call = ("write",)

    @tool(name="caller.relay")
    def relay(self, ctx: Context, params: dict, stream: bool = True, fails: int = 0) -> int:
        return relay(ctx, params, stream, fails)


class Served(Agent):
    name = "served"
    may_call = ("write",)
    runs = 0

    @tool(name="served.relay")
    def relay(self, ctx: Context, params: dict, stream: bool = True, fails: int = 0) -> int:
        return relay(ctx, params, stream, fails)

    @tool(name="served.write")
    def write(self, ctx: Context, gate: str) -> int:
        self.runs += 1
        ctx.stream("a")
        await_gate(gate)
        ctx.stream("b")
        return self.runs
