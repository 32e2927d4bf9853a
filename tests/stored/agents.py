from reach import Agent, Context, File, tool


class Clerk(Agent):
    name = "clerk"

    @tool
    def review(self, doc: File, notes: str, ctx: Context) -> list:
        def draft():
            ctx.stream("drafted")
            ctx.usage(input_tokens=10, output_tokens=5, cost_usd=0.25)
            return ctx.attempt

        drafted_in = ctx.checkpoint("draft", draft)
        return [drafted_in, ctx.ask("Which order?"), ctx.wait_for("parcel"), doc.read().decode(), notes]
