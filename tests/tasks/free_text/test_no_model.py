"""Free text with only the local matcher. The sentences are model-labelled."""

from reach import submit_task
from reach_routing.fleet.access import Caller
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import handovers, reading
from reach_tasks.lifecycle.submit import submit
from reach_tasks.lifecycle.task_record import Origin

OFFERS = [
    {
        "name": "weather.query",
        "examples": ["is it going to snow today", "what's the temperature outside", "weather forecast"],
    },
    {
        "name": "parcel.track",
        "examples": ["where is my parcel", "track my package", "has my order shipped yet"],
        "params": {"order": {"type": "string", "required": True}},
    },
    {"name": "refund.send", "examples": ["give me my money back", "I want a refund"], "at_most_once": True},
]


def test_it_routes_asks_or_waits_for_approval(stack):
    agent = stack.agent("shop", OFFERS)
    stack.start()
    stack.control()

    def ask(text, **options):
        return stack.wait(submit_task.delay(request=text, **options).id, "NEED_HANDOVER", seconds=300)

    task = ask("what's the weather forecast today")
    assert task["result"] == {"request": "what's the weather forecast today"}
    [planned] = [event for event in reading.events(open_ledger(), task["task_id"]) if event["type"] == "planned"]
    assert (planned["by"], planned["scores"][0]["capability"]) == ("matcher", "weather.query")

    missing = ask("where is my package")["error"]
    assert missing["code"] == "needs_clarification" and "order" in missing["message"]
    assert ask("where is my package", params={"order": "A1"})["result"] == {"order": "A1"}
    assert "candidates: " in ask("explain the rules of chess")["error"]["message"]

    assert ask("I want a refund")["status"] == "NEED_HANDOVER"
    assert handovers.page(open_ledger(), 1)[0][0]["params"] == {"request": "I want a refund"}
    caller = Caller(name="app", role="producer", may_call=("weather.*",))
    denied = submit(open_ledger(), Submission(request="I want a refund"), Origin(caller))
    assert (stack.wait(denied)["error"]["code"], len(agent.calls)) == ("permission_denied", 2)
