from reach import Agent, Context, tool


class Shop(Agent):
    name = "shop"

    @tool(name="refund.risk")
    def risk(self, order: str, cents: int) -> dict:
        """Score a refund from 0 to 1."""
        return {"score": min(cents / 100_000, 1)}

    @tool(name="payment.refund", at_most_once=True)
    def pay(self, order: str, cents: int, ctx: Context) -> dict:
        """Send the money back."""
        if order == "A-13":
            raise ConnectionError("the bank hung up")  # it may or may not have paid
        return {"refunded": cents, "reference": ctx.idempotency_key[:8]}

    @tool(name="customer.tell")
    def tell(self, order: str, refunded: int) -> dict:
        """Write to the customer."""
        return {"sent": f"We have refunded {refunded / 100:.2f} for order {order}."}
