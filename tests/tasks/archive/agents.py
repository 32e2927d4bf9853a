import reach


class Buyer(reach.Agent):
    name = "buyer"
    may_call = ["pay", "flaky"]
    retry_policy = {"max_retries": 0}

    @reach.tool("buy")
    def buy(self, ctx: reach.Context, note: str) -> list:
        ctx.stream("buying")
        ctx.usage(input_tokens=10, cost_usd=0.25)
        return [ctx.call("pay", {"note": note}), ctx.call("flaky", {})]
