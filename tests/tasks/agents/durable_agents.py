"""Agents that keep checkpoints and suspend. Each paid call leaves a line in a file."""

import asyncio
import os
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from reach import Agent, Context, NeedHandover, tool

POOL = ThreadPoolExecutor(1)


def pay(label):
    value = f"{label} {uuid.uuid4()}"
    with Path(os.environ["PAID_CALLS"]).open("a") as paid:
        paid.write(f"{value}\n")
    return value


class Parcel(BaseModel):
    label: str
    sent: date


def pack(label) -> Parcel:
    return Parcel(label=pay(label), sent=date(2020, 1, 2))


class Clerk(Agent):
    name = "clerk"
    may_call = ("desk.*", "clerk.threaded")

    @tool(name="clerk.refund")
    def refund(self, ctx: Context) -> list:
        def draft():
            ctx.state["drafts"] = ctx.state.get("drafts", 0) + 1
            ctx.stream("draft")
            return ctx.checkpoint("part", pay, "inner"), ctx.call("desk.fresh")

        inner = ctx.checkpoint("draft", draft)
        parcel = ctx.checkpoint("part", pack, "outer")
        ctx.stream("asks")
        order = ctx.ask("Which order?", schema={"type": "string"})
        with suppress(TimeoutError):
            ctx.wait_for("never", timeout=0.05)
        back = ctx.wait_for("back")
        ctx.sleep(0.05)
        return [*inner, parcel.label, ctx.call("desk.fresh"), parcel.sent.year, order, back, ctx.state["drafts"]]

    @tool(name="clerk.branches")
    async def branches(self, ctx: Context) -> list:
        async def slow():
            await asyncio.sleep(0.2)
            return pay("slow")

        async def ask():
            return ctx.ask("Go on?")

        async def in_a_group():
            async with asyncio.TaskGroup() as group:
                asked = group.create_task(ask())
            return asked.result()

        return await asyncio.gather(
            ctx.checkpoint_async("slow", slow), in_a_group(), ctx.call_async("desk.echo", {"n": 1})
        )

    @tool(name="clerk.many")
    async def many(self, ctx: Context) -> list:
        async def one(n):
            return await ctx.call_async("desk.echo", {"n": n}, stream=n % 2 == 0)

        await ctx.checkpoint_async("first", one, -1)
        before, running = (
            threading.active_count(),
            asyncio.gather(*(ctx.checkpoint_async(f"c{n}", one, n) for n in range(40))),
        )
        await asyncio.sleep(0.1)
        return [threading.active_count() - before, await running]

    @tool(name="clerk.stubborn")
    def stubborn(self, ctx: Context) -> str:
        def swallow():
            with suppress(BaseException):
                return ctx.ask("Really?")
            return "no answer"

        with suppress(BaseException):
            return ctx.checkpoint("answer", swallow)
        return "went on"

    @tool(name="clerk.crawl", timeout_ms=1500)
    def crawl(self, ctx: Context, names: list[str] | None = None) -> str:
        for name in names or [str(uuid.uuid4())]:
            ran = []
            ctx.checkpoint(name, lambda ran=ran: ran.append(pay("page")))
            if ran:
                time.sleep(1.8)
        return "done"

    @tool(name="clerk.delegate", timeout_ms=1500)
    def delegate(self, ctx: Context) -> list:
        return ctx.call("desk.confirm")

    @tool(name="clerk.count")
    def count(self, ctx: Context, confirm: bool = False, nap: bool = False) -> int:
        ctx.state["count"] = ctx.state.get("count", 0) + 1
        if confirm:
            ctx.call("desk.confirm")
        if nap:
            ctx.call("desk.nap")
        return ctx.state["count"]

    @tool(name="clerk.review")
    def review(self, text: str, ctx: Context) -> str:
        draft = ctx.checkpoint("draft", pay, text)
        if ctx.attempt < 3:
            raise NeedHandover("look")
        return draft

    @tool(name="clerk.hoard")
    def hoard(self, count: int, size: int, ctx: Context) -> None:
        for _ in range(count):
            ctx.checkpoint("it", lambda: os.urandom(size // 2).hex())

    @tool(name="clerk.instalments")
    async def instalments(self, ctx: Context) -> list:
        def first():
            return ctx.checkpoint("inner", ctx.call, "desk.pay", {"cents": 1})

        paid = [ctx.checkpoint("first", first), ctx.call("desk.pay", {"cents": 1})]
        ctx.sleep(0.01)
        return [*paid, await ctx.call_async("desk.pay", {"cents": 2})]

    @tool(name="clerk.threaded")
    def threaded(self, ctx: Context, got: list[str]) -> list:
        def fetch():
            ctx.stream("fetching")
            got.append(ctx.call("desk.fresh"))

        def on_threads():
            POOL.submit(fetch).result()
            (thread := threading.Thread(target=fetch)).start()
            thread.join()
            return got

        got = ctx.checkpoint("fetch", on_threads)
        ctx.sleep(0.01)
        if len(got) == 2:
            return ctx.forward("clerk.threaded", {"got": got})
        return [*got, POOL.submit(ctx.call, "desk.fresh").result()]

    @tool(name="clerk.payout", timeout_ms=1500)
    def payout(self, ctx: Context) -> str:
        return ctx.call(None, {"cents": 3}, steps=[{"id": "pay", "capability": "desk.pay", "approval": True}])

    @tool(name="clerk.patient", timeout_ms=600_000)
    def patient(self, ctx: Context) -> str:
        return self.payout(ctx)

    @tool(name="clerk.chatter")
    async def chatter(self, ctx: Context) -> None:
        """It reports while Redis is paused, and says when it has got through that."""
        ctx.stream("ready")
        gate = Path(os.environ["PAID_CALLS"])
        while not gate.read_text():
            await asyncio.sleep(0.01)
        report = {}
        for report["n"] in range(3):
            ctx.progress(report)
        ctx.warn("late")
        ctx.publish("clerk.spoke", report)
        pay("reported")

    @tool(name="clerk.once", at_most_once=True)
    def once(self, ctx: Context) -> None:
        pay("once")
        ctx.sleep(0.01)


class Desk(Agent):
    name = "desk"
    attempts_per_process = 50

    @tool(name="desk.nap")
    def nap(self, ctx: Context) -> bool:
        ctx.sleep(3600)
        return True

    @tool(name="desk.fresh")
    def fresh(self) -> str:
        return pay("call")

    @tool(name="desk.pay", at_most_once=True)
    def pay(self, cents: int) -> str:
        return pay(cents)

    @tool(name="desk.echo")
    async def echo(self, n: int) -> int:
        await asyncio.sleep(0.2)
        return n

    @tool(name="desk.confirm")
    async def confirm(self, ctx: Context) -> list:
        return [ctx.ask("Sure?", schema={"type": "boolean"}), ctx.wait_for("code"), ctx.wait_for("code")]
