import reach


class Relay(reach.Agent):
    name, may_call = "relay", ("*",)

    @reach.tool(name="relay")
    def relay(self, ctx: reach.Context, path: list[str], options: dict) -> dict:
        """Passes the call down the path; the last hop gets the options."""
        if path[1:]:
            return ctx.call(path[0], {"path": path[1:], "options": options})
        return ctx.call(path[0], {"from": ctx.tenant}, **options)


class Second(reach.Agent):
    name, may_call = "second", ("*",)

    @reach.tool(name="second")
    def second(self, ctx: reach.Context, path: list[str], options: dict) -> dict:
        return ctx.call(path[0], {"from": ctx.tenant}, **options)
