import asyncio
import contextvars
import sys
import time
from collections import Counter

from reach import Agent, Context, Final, ReachError, Retryable, tool

user = contextvars.ContextVar("user", default=None)


class Left(Agent):
    name = "left"
    may_call = ["right.*", "leaf.*"]
    retry_policy = {"max_retries": 1, "backoff_base_ms": 1}
    max_concurrency = 1

    @tool(name="left.call")
    def call(self, capability: str, params: dict, ctx: Context):
        return ctx.call(capability, params)

    @tool(name="left.chat")
    def chat(self, ctx: Context, **params):
        return ctx.call("leaf.work", params, session_id=ctx.session_id)

    @tool(name="left.echo")
    def echo(self, n: int) -> int:
        return n

    @tool(name="left.pay")
    def pay(self, ctx: Context) -> list:
        receipts = [ctx.call("leaf.work", {"sum": 5}) for _ in range(2)]
        if ctx.attempt == 1:
            raise Retryable("after paying")
        return receipts

    @tool(name="left.meet")
    def meet(self, capability: str, ctx: Context) -> int:
        """Calls out only once the other agent's pool is full too."""
        ctx.call("leaf.work", {"meet": True})
        return ctx.call(capability, {"n": 1})


class Right(Agent):
    name = "right"
    may_call = ["left.*", "leaf.*"]

    @tool(name="right.call")
    async def call(self, capability: str, params: dict, ctx: Context):
        try:
            return await ctx.call_async(capability, params)
        except ReachError as error:
            return str(error)

    @tool(name="right.many")
    async def many(self, count: int, ctx: Context) -> list:
        return await asyncio.gather(*(ctx.call_async("leaf.work", {"n": n}) for n in range(count)))

    @tool(name="right.echo")
    def echo(self, n: int) -> int:
        return n

    @tool(name="right.meet")
    def meet(self, capability: str, ctx: Context) -> int:
        ctx.call("leaf.work", {"meet": True})
        return ctx.call(capability, {"n": 2})


class Served(Agent):
    name = "served"
    may_call = ["leaf.*"]
    heartbeat_ms = 1000
    retry_policy = {"max_retries": 20, "backoff_base_ms": 1}
    circuit_breaker = {"failure_threshold": 1000}

    def __init__(self):
        self.runs = Counter()

    @tool(name="served.count")
    def count(self, name: str, ctx: Context) -> dict:
        self.runs[name] += 1
        left_over = user.get()
        user.set(name)
        ctx.progress("counted")
        ctx.state["last"] = name
        ctx.state.pop("spare", None)
        return {"runs": self.runs[name], "left_over": left_over}

    @tool(name="served.slow", timeout_ms=500)
    def slow(self) -> int:
        self.runs["slow"] += 1
        time.sleep(0.8)
        return self.runs["slow"]

    @tool(name="served.late", timeout_ms=1000)
    def late(self, ctx: Context):
        time.sleep(1.5 * (ctx.attempt == 1))
        return ctx.call("leaf.work", {"late": True})

    @tool(name="served.forgiving", timeout_ms=500)
    def forgiving(self, ctx: Context, how: str):
        time.sleep(0.8 * (ctx.attempt == 1))
        try:
            if how == "warn":
                return ctx.warn("late") or ctx.attempt
            return ctx.call("leaf.work", {"n": 1}) if how == "call" else ctx.checkpoint("it", dict, n=1)
        except Exception:
            return "went without"

    @tool(name="served.call")
    async def call(self, capability: str, ctx: Context):
        return await ctx.call_async(capability, {"n": 1})

    @tool(name="served.refuse")
    def refuse(self) -> None:
        raise Final("not today")

    @tool(name="served.exit")
    def exit(self, ctx: Context) -> int:
        return ctx.attempt if ctx.attempt > 1 else sys.exit(2)

    @tool(name="served.exit_async")
    async def exit_async(self, ctx: Context) -> int:
        return self.exit(ctx)
