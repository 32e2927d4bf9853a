import re

from reach import Agent, Final, Retryable, tool


class NewRisk(Agent):
    name = "risk-v2"

    @tool(name="risk_check")
    def check(self, text: str) -> dict:
        raise Retryable("the model is still loading")


class Backoffice(Agent):
    name = "backoffice"

    @tool(name="risk_check")
    def check(self, text: str) -> dict:
        return {"risk": "high" if "urgent" in text.lower() else "low"}

    @tool(name="data_extract")
    def extract(self, text: str) -> dict:
        if not (amount := re.search(r"(\d+) EUR", text)):
            raise Final("there is no amount in EUR")
        return {"amount": int(amount[1])}

    @tool(name="summary")
    def summary(self, risk: str, amount: int) -> str:
        return f"An invoice for {amount} EUR, at {risk} risk."
