from reach import Agent, tool


class Greeter(Agent):
    name = "greeter"

    @tool
    def greet(self, name: str) -> str:
        """Say good morning."""
        return f"Good morning, {name}."
