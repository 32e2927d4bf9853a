from reach import Agent, Context, Final, tool

ORDERS = {"A-12": 4999, "A-13": 1200}  # cents


class Triage(Agent):
    name = "triage"
    may_call = ["support.refund"]

    @tool(name="support.chat")
    def chat(self, text: str, ctx: Context) -> str:
        """Answer a customer, or hand them to a specialist."""
        if "refund" in text.lower():
            return ctx.forward("support.refund", {"complaint": text})
        return "We are open from nine to five."


class Refunds(Agent):
    name = "refunds"
    may_call = ["payment.refund"]

    @tool(name="support.refund")
    def refund(self, complaint: str, ctx: Context) -> str:
        """Find the order, and pay it back once a person agrees. This runs again from the top after each wait."""
        apology = ctx.checkpoint("apology", write_apology, complaint)
        order = ctx.ask("Which order is it?", schema={"type": "string", "pattern": "^A-[0-9]+$"}, timeout=86400)
        if order not in ORDERS:
            raise Final(f"there is no order {order}")
        params = {"order": order, "cents": ORDERS[order]}
        paid = ctx.call(None, steps=[{"id": "pay", "capability": "payment.refund", "params": params, "approval": True}])
        ctx.publish("order.refunded", {"order": order, "cents": paid})
        return f"{apology} We have refunded {paid / 100:.2f} for order {order}."

    @tool(name="payment.refund", at_most_once=True)
    def pay(self, order: str, cents: int) -> int:
        """Send the money back."""
        return cents


def write_apology(complaint: str) -> str:
    """Call your model here. The checkpoint pays for it once."""
    return "Sorry that it broke." if "broke" in complaint else "Sorry about that."
