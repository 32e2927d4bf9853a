import os
import time
from decimal import Decimal

import reach


class Spender(reach.Agent):
    name = "spender"
    model = instructions = "its own, and no field of its card"
    attempts_per_process = 2
    may_call = ["ask"]
    retry_policy = {"max_retries": 1, "backoff_base_ms": 10}

    @reach.tool("spend.crash")
    def crash(self, ctx: reach.Context) -> str:
        ctx.usage(input_tokens=1000, output_tokens=100, model="mine")
        if ctx.attempt == 1:
            os._exit(1)
        ctx.usage(cost_usd=Decimal("0.25"))
        return "done"

    @reach.tool("spend.crumbs")
    async def crumbs(self, ctx: reach.Context) -> None:
        for _ in range(100):
            ctx.usage(input_tokens=1, model="mine")
        ctx.usage(input_tokens=-5, cost_usd=float("nan"))

    @reach.tool("spend.late", timeout_ms=300, retry_policy={"max_retries": 0})
    def late(self, ctx: reach.Context) -> None:
        time.sleep(0.7)
        ctx.usage(cost_usd=0.25)

    @reach.tool("spend.nested")
    def nested(self, ctx: reach.Context) -> None:
        ctx.usage(cost_usd=0.1)
        ctx.call("ask")
        if ctx.attempt == 1:
            raise RuntimeError("once")
