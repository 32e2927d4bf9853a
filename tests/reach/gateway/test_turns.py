"""A session's tasks take turns. `cart` reads the session's list and writes it back one longer."""

import threading
import uuid

import pytest

from reach import ReachError, get_task, submit_task
from reach.testing import Answer, eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import decisions, handovers, managing


class Chat:
    def __init__(self, stack):
        self.stack, self.session, self.gate = stack, uuid.uuid4().hex, threading.Event()
        self.agent = stack.fakes["cart"].answers(self.add)
        self.agent.calls.clear()
        self.refuses = set()

    def add(self, call):
        item = call["params"]["item"]
        if item == "slow":
            self.gate.wait(30)
        if item in self.refuses:
            return Answer(status=400)
        cart = [*call["context"]["state"].get("cart", []), item]
        return Answer(body={"result": cart, "state": {"cart": cart}})

    def send(self, item, **options):
        return submit_task.delay("cart", {"item": item}, session_id=self.session, **options).id

    def hold(self, **options):
        """A task that has the turn until the gate opens."""
        task_id = self.send("slow", **options)
        eventually(lambda: "slow" in self.seen)
        return task_id

    def cart(self, task_id):
        self.gate.set()
        return self.stack.wait(task_id)["result"]

    @property
    def seen(self):
        return [call["params"]["item"] for call in self.agent.calls]


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("cart", "cart", may_call=["leaf"])
    bare.agent("leaf", "leaf")
    bare.control()
    bare.apply()
    bare.pool = bare.workers("cart", "leaf")
    return bare


@pytest.fixture
def chat(stack):
    yield (chat := Chat(stack))
    chat.gate.set()


def test_tasks_run_in_the_order_of_submission_and_lose_nothing(chat):
    chat.hold()
    *_, last = [chat.send(n, priority="high" if n % 2 else "low") for n in range(12)]
    assert get_task(last)["status"] == "PENDING"
    assert chat.cart(last) == ["slow", *range(12)]


def test_a_parallel_task_does_not_wait_and_a_queued_one_waits_for_it(chat):
    chat.hold(session_mode="parallel")
    queued = chat.send("queued")
    assert chat.stack.wait(chat.send("beside", session_mode="parallel"))["result"] == ["beside"]
    assert chat.cart(queued) == ["slow", "queued"]


def test_interrupt_cancels_the_running_and_the_waiting(chat):
    others = [chat.hold(), chat.send("waiting")]
    assert chat.stack.wait(chat.send("new", session_mode="interrupt"))["result"] == ["new"]
    assert [get_task(each)["error"]["code"] for each in others] == ["cancelled"] * 2
    assert chat.cart(chat.send("next")) == ["new", "next"]


def test_reject_refuses_only_while_the_session_is_busy(chat):
    first = chat.hold()
    with pytest.raises(ReachError) as refused:
        chat.send("no", session_mode="reject")
    assert refused.value.code == "session_busy" and chat.cart(first)
    assert chat.cart(chat.send("yes", session_mode="reject")) == ["slow", "yes"]


def test_a_cancel_or_a_deadline_passes_the_turn_on(chat):
    first, expires, dropped, last = chat.hold(), chat.send("late", deadline_ms=50), chat.send("no"), chat.send("last")
    assert chat.stack.wait(expires)["error"]["code"] == "deadline_exceeded"
    managing.cancel(open_ledger(), dropped, "ann")
    managing.cancel(open_ledger(), first, "ann")
    assert chat.stack.wait(last)["result"] == ["last"]


def test_a_delayed_task_joins_when_it_is_due(chat):
    later = submit_task.apply_async(("cart", {"item": "later"}), {"session_id": chat.session}, countdown=1)
    chat.send("now")
    assert chat.cart(later.id) == ["now", "later"]


def test_a_retried_task_joins_at_the_back(chat):
    chat.refuses.add("again")
    failed = chat.stack.wait(chat.send("again"))["task_id"]
    chat.refuses.clear()
    chat.hold()
    chat.send("waiting")
    managing.retry(open_ledger(), failed, "ann")
    assert chat.cart(failed) == ["slow", "waiting", "again"]


def test_a_task_that_waits_for_a_person_lets_the_next_go_and_reads_the_session_again(chat):
    steps = [{"id": "a", "capability": "cart", "approval": True}]
    asks = submit_task.delay(steps=steps, params={"item": "approved"}, session_id=chat.session).id
    chat.hold()
    last = chat.send("last")
    [handover] = handovers.page(open_ledger(), 10)[0]
    decisions.resume(open_ledger(), handover["handover_id"], {}, "ann")
    assert chat.cart(asks) == ["slow", "approved"]
    assert chat.cart(last) == ["slow", "approved", "last"]


def test_a_nested_call_does_not_wait_for_its_callers_turn(stack, chat):
    stack.gateway()
    as_cart = stack.holder("cart", "agent")

    def calls_out(call):
        task, headers = {"capability": "leaf", "session_id": chat.session}, {"traceparent": call.headers["traceparent"]}
        return as_cart.post("/v1/tasks?wait=20", json=task, headers=headers).json()["status"]

    chat.agent.answers(calls_out)
    assert chat.cart(chat.send("x")) == "SUCCEEDED"


def test_a_worker_killed_in_mid_turn_loses_neither_the_turn_nor_the_order(stack, chat):
    chat.hold()
    last = chat.send("last")
    for process in stack.pool:
        stack.kill(process)
    stack.pool = stack.workers("cart", "leaf")
    assert chat.cart(last) == ["slow", "last"] and chat.seen == ["slow", "slow", "last"]
