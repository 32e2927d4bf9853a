"""The campaign's Python agent, in two versions. Each tool reports what it did to the journal of agent.py."""

import os

import httpx

from reach import Agent, Context, Retryable, tool


class Shop(Agent):
    name, version, may_call = "shop", "1", ("bank",)

    def __init__(self):
        self._http = httpx.Client(base_url=os.environ["CHAOS_AGENT_URL"], trust_env=False, timeout=60)

    def report(self, job, step, did):
        call = {"params": {"job": job, "step": step}, "notes": {"did": did, "version": self.version}}
        reply = self._http.post("/", json=call).json()
        if "result" not in reply:
            raise Retryable("refused")
        return reply["result"]

    @tool(name="shop.buy")
    def buy(self, job: int, step: str, ctx: Context) -> int:
        """Like a model, it words the payment anew at each attempt. One job in three gives the payment a key."""
        key = {"idempotency_key": f"purchase {job}"} if job % 3 == 0 else {}
        ctx.call("bank", {"job": job, "step": "pay", "memo": f"wording {ctx.attempt}"}, **key)
        return self.report(job, step, "buy")

    @tool(name="shop.refund")
    def refund(self, job: int, step: str) -> int:
        return self.report(job, step, "refund all")


class NewShop(Shop):
    version = "2"

    @tool(name="shop.refund")
    def refund(self, job: int, step: str, share: str = "all") -> int:
        return self.report(job, step, f"refund {share}")

    @tool(name="shop.status")
    def status(self, job: int, step: str) -> int:
        return self.report(job, step, "status")
