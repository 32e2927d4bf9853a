"""A support fleet, written as its owner would, keeps every result right through a rolling deploy and a kill."""

import json
import signal
import threading
import time
from collections import Counter

from reach import submit_task
from reach.testing import Answer, eventually

SUPPORT = """
import time

from reach import Agent, Context, tool


class Support(Agent):
    name = "support"
    version = "1"
    may_call = ["model.write", "bank.refund"]

    @tool(name="order.refund")
    def refund(self, order: int, ctx: Context) -> dict:
        memo = f"Sorry about order {order} (draft {ctx.attempt})"  # a model never says it the same way twice
        key = f"refund {order}" if order % 2 else None
        receipt = ctx.call("bank.refund", {"order": order, "memo": memo}, idempotency_key=key)
        return {"receipt": receipt, "letter": ctx.call("model.write", {"about": order})}

    @tool(name="cart.add")
    def add(self, item: str, ctx: Context) -> list[str]:
        cart = ctx.state.get("cart", [])
        time.sleep(0.2)
        ctx.state["cart"] = [*cart, item]
        return ctx.state["cart"]
"""

#: It has a new tool, and `cart.add` takes a quantity.
NEW_SUPPORT = (
    SUPPORT.replace('"1"', '"2"')
    .replace("item: str, ctx: Context", "item: str, ctx: Context, quantity: int = 1")
    .replace("[*cart, item]", "cart + [item] * quantity")
    + """
    @tool(name="order.status")
    def status(self, order: int) -> str:
        return f"order {order} is on its way"
"""
)


class Model:
    """A provider that takes five calls a second, and thinks for as long as it is told to."""

    def __init__(self):
        self.may_answer, self.thinking_of, self.refusals = threading.Event(), set(), 0
        self._admitted, self._lock = [], threading.Lock()

    def __call__(self, call):
        with self._lock:
            if sum(at > time.time() - 1 for at in self._admitted) >= 5:
                self.refusals += 1
                return Answer(status=429, headers={"Retry-After": "1"})
            self._admitted.append(time.time())
        self.thinking_of.add(call["params"]["about"])
        self.may_answer.wait(50)
        return f"letter {call['params']['about']}"


def test_every_result_is_right_through_a_rolling_deploy_and_a_kill(stack, cli, tmp_path):
    (tmp_path / "old.py").write_text(SUPPORT)
    (tmp_path / "new.py").write_text(NEW_SUPPORT)
    model = Model()
    stack.agent("model", "model.write", model)
    bank = stack.agent(
        "bank", {"name": "bank.refund", "at_most_once": True}, lambda call: f"receipt {call['params']['order']}"
    )
    stack.start(concurrency=16)
    old = stack.python_agent("old:Support", 4, tmp_path)

    # Two refunds are paid, and their agent is killed while the model writes the letters.
    refunds = {order: submit_task.delay("order.refund", {"order": order}) for order in (1, 2)}
    eventually(lambda: model.thinking_of == {1, 2})
    stack.python_agent("new:Support", 4, tmp_path)
    eventually(lambda: "order.status" in cli("list", "--json").stdout)
    chat = [submit_task.delay("cart.add", {"item": item}, session_id="ada") for item in ("tea", "jam")]
    chat.append(submit_task.delay("cart.add", {"item": "egg", "quantity": 2}, session_id="ada"))
    stack.kill(old)
    model.may_answer.set()

    # The old version comes back beside the new, takes its share of a rush, and is then retired.
    old = stack.python_agent("old:Support", 4, tmp_path)
    letters = [submit_task.delay("model.write", {"about": about}) for about in range(100, 115)]
    statuses = [submit_task.delay("order.status", {"order": order}) for order in range(10)]
    refunds |= {order: submit_task.delay("order.refund", {"order": order}) for order in range(3, 7)}
    chat.append(submit_task.delay("cart.add", {"item": "bun", "quantity": 2}, session_id="ada"))
    assert [task.get(timeout=60)["result"] for task in statuses] == [f"order {n} is on its way" for n in range(10)]
    stack.kill(old, signal.SIGTERM)
    chat.append(submit_task.delay("cart.add", {"item": "oil"}, session_id="ada"))

    # Order 1's payment had a key, so its new wording rejoins it. Order 2's had none, so a person is asked.
    [held] = eventually(lambda: cli.json("handover", "list"))
    assert (held["reason"], held["params"]["order"]) == ("possible_repeat", 2)
    [first] = cli.json("handover", "show", held["handover_id"])["earlier_calls"]
    cli("handover", "complete", held["handover_id"], "--result", json.dumps(first["result"]))

    for order, task in refunds.items():
        assert task.get(timeout=60)["result"] == {"receipt": f"receipt {order}", "letter": f"letter {order}"}
    assert Counter(call["params"]["order"] for call in bank.calls) == dict.fromkeys(refunds, 1)
    cart = ["tea", "jam", "egg", "egg", "bun", "bun", "oil"]
    assert [task.get(timeout=60)["result"] for task in chat] == [cart[:size] for size in (1, 2, 4, 6, 7)]
    assert [task.get(timeout=60)["result"] for task in letters] == [f"letter {about}" for about in range(100, 115)]
    assert model.refusals
    assert old.wait(60) == 0
