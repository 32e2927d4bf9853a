"""Two versions of a Python agent's class, side by side."""

import time

import httpx
import pytest

from reach import submit_task
from reach.local.listening import free_port
from reach.local.supervisor import reach
from reach.testing import Answer, eventually
from reach_routing.model.cards import Card
from reach_tasks.fleet import changing
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.constants import LEASE_MS
from reach_tasks.worker.versions import Version

OLD = """
from reach import Agent, tool

class Orders(Agent):
    name = "orders"
    version = "1"
    retry_policy = {"max_retries": 0}

    @tool(name="order.refund")
    def refund(self, order: str) -> str:
        return "refunded"
"""
NEW = f"""{OLD.replace('"1"', '"2"').replace("order: str", "order: str, note: str = ''")}
    @tool(name="order.status")
    def status(self, order: str) -> str:
        return "shipped"
"""
ORDER = {"order": "A-1"}


@pytest.fixture
def start(stack):
    (stack.folder / "old.py").write_text(OLD)
    (stack.folder / "new.py").write_text(NEW)
    return lambda module: stack.python_agent(f"{module}:Orders", concurrency=1, cwd=stack.folder)


def carded():
    return open_ledger().fleet.fresh().cards["orders"].version


def served(results):
    steps = [result.get(timeout=60)["steps"]["main"] for result in results]
    return {(step["result"], step["agent_version"], step["attempts"]) for step in steps}


def test_a_deploy_a_crash_and_a_rollback_never_run_the_wrong_tool(stack, start):
    old = start("old")
    stack.apply(routing={"default_agent": "orders"})
    assert submit_task.delay("anything", ORDER).get(timeout=60)["result"] == "refunded"

    new = start("new")
    stack.kill(old)
    start("old")
    assert carded() == "2"
    assert served([submit_task.delay("order.status", ORDER) for _ in range(10)]) == {("shipped", "2", 1)}
    noted = [submit_task.delay("order.refund", ORDER | {"note": "late"}) for _ in range(10)]
    assert served(noted) == {("refunded", "2", 1)}

    stack.kill(new)
    stranded = submit_task.delay("order.status", ORDER)
    eventually(lambda: carded() == "1")
    assert stack.wait(stranded.id, "RETRYING")["status"] == "RETRYING"
    new = start("new")
    assert (served([stranded]), carded()) == ({("shipped", "2", 1)}, "2")

    stack.apply(routing={"max_wait_ms": 1000})
    stack.kill(new)
    assert stack.wait(submit_task.delay("order.status", ORDER).id)["status"] == "FAILED"
    assert served([submit_task.delay("order.refund", ORDER)]) == {("refunded", "1", 1)}


def test_an_old_version_that_is_first_back_from_an_outage_leaves_the_card_alone(stack):
    card = {"agent_id": "orders", "protocol": "python", "capabilities": ["order.refund"]}
    old, new = (Version(stack.ledger, Card.read(card | {"version": each}), each, each) for each in "12")
    old.keep_up()
    new.keep_up()
    time.sleep(LEASE_MS / 1000 + 0.1)  # neither reaches Redis
    old.keep_up()
    assert carded() == "2"
    eventually(lambda: old.keep_up() or carded() == "1")  # the new one never comes back


def test_a_new_version_registers_an_agent_that_was_removed_while_the_old_one_runs(start):
    start("old")
    changing.unregister(open_ledger(), "orders", "test")
    start("new")
    assert served([submit_task.delay("order.status", ORDER)]) == {("shipped", "2", 1)}


@pytest.mark.usefixtures("start")
def test_servers_of_two_versions_can_share_an_address(stack):
    def forward_to(port):
        def forward(call):
            signature = {name: value for name, value in call.headers.items() if name.startswith("webhook-")}
            return Answer(body=httpx.post(f"http://127.0.0.1:{port}", content=call.text, headers=signature).content)

        return forward

    stack.gateway()
    balancer, ports = stack.fake("balancer"), {"1": free_port(), "2": free_port()}
    for module, version in ("old", "1"), ("new", "2"):
        server = stack.run(reach("serve", f"{module}:Orders", "--port", ports[version], "--url", balancer.url))
        eventually(lambda server=server: "agent ready" in stack.log_of(server), 60)
    stack.workers("orders")
    for capability, params, result in ("order.status", {}, "shipped"), ("order.refund", {"note": "x"}, "refunded"):
        balancer.answers(forward_to(ports["1"]), forward_to(ports["2"]))
        assert served([submit_task.delay(capability, ORDER | params)]) == {(result, "2", 2)}
