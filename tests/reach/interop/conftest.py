import json
import threading

import httpx
import pytest

from reach.local.listening import free_port
from reach.testing import Answer, Stack
from reach_routing.fleet.access import Grant
from reach_tasks.fleet import tokens
from reach_tasks.ledger import open_ledger

CITY = {"city": {"type": "string", "required": True}}
OFFERS = [
    {"name": "weather.query", "description": "The weather now", "params": CITY, "output_schema": {"city": "string"}},
    {"name": "天气.查询", "description": "查询天气"},
    {"name": "pay.send", "at_most_once": True},
    {"name": "odd", "input_schema": {"type": "object", "properties": {"anything": True}}},
    *"echo give refuse ask slow remember".split(),
]
WORKFLOWS = {
    "trip": {
        "description": "Plan a trip",
        "steps": [
            {"id": "weather", "capability": "weather.query"},
            {"id": "plan", "capability": "echo", "depends_on": "weather", "inputs": {"days": "params.days"}},
        ],
    },
    "order": {"steps": [{"id": "pay", "capability": "pay.send", "approval": True}]},
    "echo": {"steps": [{"id": "a", "capability": "give", "params": {"value": "the workflow"}}]},
}


class Fleet(Stack):
    """A scripted agent, another with no worker, and two gateways."""

    def __enter__(self):
        self.release, self.other_port = threading.Event(), free_port()
        self.other_url = f"http://127.0.0.1:{self.other_port}"
        return super().__enter__()

    def token(self, name, role="producer", **rights):
        return tokens.create(open_ledger(), Grant(name=name, role=role, **rights).holder())["token"]

    def calls(self, capability):
        return [call for call in self.fakes["tools"].calls if call["intent"] == capability]

    def act(self, call):
        params = call["params"]
        match call["intent"]:
            case "echo" if "schema" in params:
                wait = {"id": "q", "question": "How many?", "schema": params["schema"]}
                return call["waits"]["q"] if "waits" in call else Answer(body={"status": "suspend", "wait": wait})
            case "give":
                return Answer(body={"result": params["value"]})
            case "echo" if "events" in params:
                return Answer(
                    body=params["events"].encode(), headers={"Content-Type": "text/event-stream"}, drip_s=0.002
                )
            case "refuse":
                return Answer(body={"status": "failed_final", "error": "out of stock"})
            case "ask" if "request" not in params:
                return Answer(body={"status": "need_handover", "error": "which colour?"})
            case "remember":
                return Answer(body={"result": call["context"], "state": params})
            case "slow":
                httpx.post(f"{call['reply_to']}/progress", json="halfway", trust_env=False, verify=False)
                self.release.wait(60)
        return params


def model(call):
    """Stands in for a language model: it knows one city."""
    knows = "Paris" in call["messages"][-1]["content"]
    answer = {"intents": ["weather.query"], "params": {"city": "Paris"}} if knows else {"intents": []}
    return Answer(body={"choices": [{"message": {"content": json.dumps(answer)}, "finish_reason": "stop"}]})


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("interop")) as fleet:
        fleet.configure(llm_base_url=fleet.fake("model", model).url, llm_model="m", max_payload_bytes=100_000)
        fleet.agent("tools", OFFERS, fleet.act, may_call=["later"])
        fleet.agent("idle", "later")
        fleet.apply(workflows=WORKFLOWS, aliases={"weather.today": "weather.query", "weather.pay": "pay.send"})
        fleet.workers("tools")
        fleet.first_gateway = fleet.gateway()
        fleet.gateway(fleet.other_port)
        yield fleet


@pytest.fixture
def fleet(started):
    started.fakes["tools"].calls.clear()
    started.release = threading.Event()
    yield started
    started.release.set()


@pytest.fixture
def anyio_backend():
    return "asyncio"
