"""A caller that fails after it has paid, and words the payment differently each time, as a model would."""

import os

from reach import Agent, Context, Retryable, tool


class Clerk(Agent):
    name = "clerk"
    may_call = ["pay"]

    @tool(name="settle")
    def settle(self, ctx: Context) -> dict:
        ctx.call("pay", {"memo": os.urandom(4).hex()})
        raise Retryable("the model went away")
