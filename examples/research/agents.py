"""Each tool stands in for a call to a model or a search engine."""

from reach import Agent, tool


class Researcher(Agent):
    name = "researcher"

    @tool(name="research.plan")
    def plan(self, topic: str) -> list[str]:
        """The questions that a report should answer."""
        return [f"{question} {topic}" for question in ("What is new in", "Who works on", "What holds back")]

    @tool(name="research.search")
    def search(self, question: str) -> str:
        """What is known about one question."""
        return f"{question}: see the notes."

    @tool(name="report.write")
    def write(self, findings: list[str], draft: str, missing: list[str]) -> str:
        """A first draft, or the last one with a gap filled."""
        return f"{draft}\n{missing[0]}" if missing else findings[0]

    @tool(name="report.critique")
    def critique(self, findings: list[str], draft: str) -> dict:
        """Score a draft from 0 to 10, and say what it lacks."""
        missing = [finding for finding in findings if finding not in draft]
        return {"draft": draft, "missing": missing, "score": 10 - 10 * len(missing) // len(findings)}
