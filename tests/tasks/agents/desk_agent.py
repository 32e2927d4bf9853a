from reach import Agent, Context, Retryable, step, tool


class Desk(Agent):
    name = "desk"
    may_call = ["desk.*"]

    @tool(name="desk.double")
    def double(self, n: int) -> int:
        return 2 * n

    @tool(name="desk.plan")
    def plan(self, ctx: Context) -> int:
        first = step("desk.double", id="a", params={"n": 3})
        return ctx.call(None, steps=first | step("desk.double", inputs={"n": "steps.a"}))

    @tool(name="desk.ping")
    def ping(self, ctx: Context) -> int:
        return ctx.call("desk.pong")

    @tool(name="desk.pong")
    def pong(self, ctx: Context) -> int:
        return ctx.call("desk.ping")

    @tool(name="desk.triage")
    def triage(self, ctx: Context) -> int:
        ctx.stream("One moment.")
        return ctx.forward("desk.flaky")

    @tool(name="desk.flaky")
    def flaky(self, ctx: Context) -> str:
        ctx.stream(f"Try {ctx.attempt}.")
        ctx.warn("stock is low")
        for item in ("a", "b"):
            ctx.publish("order.seen", {"item": item, "attempt": ctx.attempt})
        if ctx.attempt == 2:
            raise Retryable("once more")
        ctx.publish("order.seen", {"item": "c", "attempt": ctx.attempt})
        return "done"

    @tool(name="desk.remind")
    def remind(self, ctx: Context) -> int:
        ctx.checkpoint("first", ctx.publish, "order.late", {"n": 1})
        ctx.publish("order.late", {"n": 2})
        ctx.warn("it is late")
        ctx.sleep(0.05)
        ctx.publish("order.late", {"n": 3})
        return ctx.forward("desk.double", {"n": 4})

    @tool(name="desk.relay")
    def relay(self, got: list[str], ctx: Context) -> list[str]:
        got = [*got, ctx.checkpoint("seen", len, got) * "+" + ctx.wait_for("word")]
        return ctx.forward("desk.relay", {"got": got}) if len(got) < 2 else got
