"""`reach demo`: real tasks on a real Redis and real workers, with things going wrong."""

import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from reach import submit_task
from reach.cli.overview import agents_table
from reach.cli.waterfall import show_trace
from reach.demo_agent import MODEL_CALLS
from reach.local.fakes import Answer, Received
from reach.local.stack import Stack
from reach.terminal import brief, console, say
from reach_routing.common.payload import Object
from reach_routing.model.documents import TaskDocument
from reach_routing.model.steps import Status
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import decisions, handovers, reading
from reach_tasks.reports import overview

_WRITER = "reach.demo_agent:Writer"
FLEET: Object = {
    "retry_policy": {"max_retries": 2, "backoff_base_ms": 100},
    "circuit_breaker": {"failure_threshold": 3},
    "routes": [
        {
            "capability": "weather.query",
            "when": "metadata.beta == true",
            "targets": {"weather-v2": 100},
            "fallback": ["weather-v1"],
        },
        {"capability": "weather.query", "targets": {"weather-v2": 80, "weather-v1": 20}, "fallback": ["weather-v1"]},
    ],
    "workflows": {
        "trip": {
            "steps": [
                {
                    "id": "weather",
                    "capability": "weather.query",
                    "for_each": "params.cities",
                    "inputs": {"city": "item"},
                },
                {
                    "id": "pick",
                    "capability": "trip.pick",
                    "depends_on": ["weather"],
                    "inputs": {"options": "steps.weather"},
                },
                {
                    "id": "book",
                    "capability": "trip.book",
                    "depends_on": ["pick"],
                    "inputs": {"city": "steps.pick.city"},
                    "approval": True,
                },
            ]
        }
    },
}


def _weather(call: Received) -> Answer:
    city = call["params"]["city"]
    return Answer({"city": city, "temperature": 10 + sum(map(ord, city)) % 17}, after_s=0.04)


def _travel(call: Received) -> Answer:
    params = call["params"]
    if call["intent"] == "trip.pick":
        return Answer(max(params["options"], key=lambda option: option["temperature"]), after_s=0.05)
    return Answer({"booked": params["city"]}, after_s=0.05)


def run() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the stack is taken down
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="reach-demo-") as folder, Stack(Path(folder)) as stack:
        say("Starting Redis, three agents and a worker for each…", "dim")
        for version in ("v1", "v2"):
            stack.agent(
                f"weather-{version}",
                "weather.query",
                _weather,
                input_schema={"city": {"type": "string", "required": True}},
            )
        stack.agent("travel", ["trip.pick", {"name": "trip.book", "at_most_once": True}], _travel)
        stack.start(**FLEET)
        _routing()
        _broken_agent(stack)
        _killed_worker(stack)
        _workflow(stack)
    say(
        f"\nDone in {time.monotonic() - began:.0f} s, and everything is stopped. Next: the README's first agent.", "dim"
    )


def _heading(text: str) -> None:
    say(f"\n{text}", "bold")


def _trace(document: TaskDocument) -> None:
    show_trace(dict(document), reading.events(open_ledger(), document["task_id"]))


def _routing() -> None:
    _heading("1. A task names a capability, and a route shares the work 80/20 between two versions")
    document = submit_task.delay("weather.query", {"city": "北京"}).get(timeout=30)
    say('>>> submit_task.delay("weather.query", {"city": "北京"}).get()["result"]')
    say(f"{brief(document['result'])}  from {document['agent_id']}")
    results = [submit_task.delay("weather.query", {"city": "Oslo"}) for _ in range(50)]
    shares = Counter(result.get(timeout=30)["agent_id"] for result in results)
    say(f"Of 50 more: {', '.join(f'{agent_id} served {count}' for agent_id, count in shares.most_common())}.")


def _broken_agent(stack: Stack) -> None:
    _heading("2. weather-v2 starts failing: retries, then the fallback, and its breaker opens")
    stack.fakes["weather-v2"].answers(Answer(status=503, after_s=0.04))
    _trace(submit_task.delay("weather.query", {"city": "Rome"}, metadata={"beta": True}).get(timeout=30))
    say()
    console().print(agents_table(overview.agents(open_ledger())))


def _killed_worker(stack: Stack) -> None:
    _heading("3. An answer is streamed, and its worker gets kill -9; a new one goes on from the last checkpoint")
    worker = stack.python_agent(_WRITER, 1, stack.folder)
    result = submit_task.delay("trip.advise")
    for event in result.stream(timeout=60):
        if event["type"] == "reset":
            say("[reset: readers drop the text so far]", "dim")
        elif event["type"] == "chunk":
            console().print(event["data"], end="")
            if event["data"] == "Lima, " and worker.returncode is None:
                stack.kill(worker)
                say("\n[kill -9]", "red")
                stack.python_agent(_WRITER, 1, stack.folder)
    calls = (stack.folder / MODEL_CALLS).read_text().splitlines()
    say(f"\nIts {len(set(calls))} sentences took {len(calls)} model calls: a finished one is never paid for again.\n")
    _trace(result.get(timeout=30))


def _workflow(stack: Stack) -> None:
    _heading("4. A workflow: three forecasts at once, a join, and a booking that waits for approval")
    result = submit_task.delay(workflow="trip", params={"cities": ["Oslo", "Rome", "Lima"]})
    stack.wait(result.id, Status.NEED_HANDOVER)
    [handover], _ = handovers.page(open_ledger(), 1)
    say(f"Step {handover['step_id']} waits for a person, with {brief(handover['params'])}. The demo approves it.")
    decisions.resume(open_ledger(), handover["handover_id"], {}, "the demo")
    document = result.get(timeout=30)
    _trace(document)
    say(f"\nResult: {brief(document['result'])}")
