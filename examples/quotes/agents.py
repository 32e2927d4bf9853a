import time
from pathlib import Path

from reach import Agent, Retryable, tool

PRICES = {"acme": 940, "birch": 870, "cobalt": 610, "delta": 990, "ember": 820}
PRICES |= {"fjord": 905, "granite": 655, "harbor": 780, "indigo": 1020, "juniper": 845}
DOWN = {"cobalt", "granite"}


class Suppliers(Agent):
    name = "suppliers"

    @tool(name="supplier.quote")
    def quote(self, supplier: str, sku: str) -> dict:
        """Ask one supplier for its price."""
        time.sleep(0.3)
        if supplier in DOWN and not Path("mended").exists():
            raise Retryable(f"{supplier} does not answer")
        return {"supplier": supplier, "sku": sku, "price": PRICES[supplier]}

    @tool(name="quote.compare")
    def compare(self, quotes: list[dict]) -> dict:
        """Pick the cheapest quote."""
        return min(quotes, key=lambda quote: quote["price"]) | {"compared": len(quotes)}
