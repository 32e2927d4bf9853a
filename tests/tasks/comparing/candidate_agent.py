"""A candidate that tries everything that a copy may not do."""

import reach


class Candidate(reach.Agent):
    name = "new"
    standby = True
    may_call = "*"

    @reach.tool("x.y")
    def work(self, ctx: reach.Context, does: str, file: reach.File | None = None):
        if does == "pay":
            return ctx.call("x.pay", {})
        if does == "call":
            return ctx.call("x.help", {}, session_id="s")
        if does == "forward":
            return ctx.forward("x.pay", {})
        if does == "ask":
            return ctx.ask("May I?")
        if does == "sleep":
            return ctx.sleep(60)
        if does == "hand over":
            raise reach.NeedHandover("help")
        if does == "read":
            return file.read().decode()
        ctx.stream("chunk")
        ctx.publish("x.happened", {})
        return [ctx.shadow, ctx.tenant, ctx.session_id, ctx.checkpoint("once", lambda: 1)]
