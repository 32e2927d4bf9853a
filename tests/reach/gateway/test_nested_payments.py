"""A payment that one agent asks of another is made once, however its caller is retried, reworded or failed."""

import time

import pytest

from reach import get_task, submit_task
from reach.testing import Answer, eventually
from reach_routing.common.errors import ReachError
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import decisions, handovers, managing

STUMBLES, REFUSES, HANGS = Answer(status=503), Answer(status=400), Answer("late", after_s=20)
SETTLED = ("SUCCEEDED", "FAILED", "TERMINATED", "NEED_HANDOVER")


class Shop:
    """`buyer` and `broker` are scripted attempt by attempt. `bank` pays."""

    def __init__(self, stack):
        self.stack, self.payments = stack, []
        self.bank = stack.agent("bank", [{"name": "pay", "at_most_once": True}])
        self.buyer = stack.agent("buyer", "buy", may_call=["*"])
        self.broker = stack.agent("broker", "broker", may_call=["*"])
        retries = {"max_retries": 1, "backoff_base_ms": 1}
        stack.start(concurrency=8, retry_policy=retries, circuit_breaker={"failure_threshold": 10**6})
        stack.gateway()
        self.tokens = {name: stack.holder(name, "agent") for name in ("buyer", "broker")}

    def ask(self, call, *until, **task):
        """Makes a nested call from the attempt `call`, and waits for one of these statuses."""
        http = self.tokens["buyer" if call in self.buyer.calls else "broker"]
        sent = http.post("/v1/tasks", json=task, headers={"traceparent": call.headers["traceparent"]})
        task_id = sent.raise_for_status().json()["task_id"]
        if task.get("capability") != "broker":
            self.payments.append(task_id)
        return self.stack.wait(task_id, *until or SETTLED)

    def asks(self, memo, then="done", capability="pay", **options):
        def attempt(call):
            self.ask(call, capability=capability, params={"memo": memo}, **options)
            return then

        return attempt

    def buy(self, *attempts, **options):
        self.buyer.answers(*attempts)
        return self.stack.wait(submit_task.delay("buy", {}, **options).id)

    def retry(self, task):
        managing.retry(open_ledger(), task["task_id"], "ann")
        return self.stack.wait(task["task_id"])

    @property
    def paid(self):
        return [call["params"]["memo"] for call in self.bank.calls]


@pytest.fixture(scope="module")
def shared_shop(bare):
    return Shop(bare)


@pytest.fixture
def shop(shared_shop):
    shared_shop.payments.clear()
    shared_shop.bank.answers("receipt").calls.clear()
    return shared_shop


def inbox(task_id):
    return [row for row in handovers.page(open_ledger(), 1000)[0] if row["task_id"] == task_id]


def handover(task_id):
    return handovers.show(open_ledger(), eventually(lambda: inbox(task_id))[0]["handover_id"])


def test_a_reworded_payment_goes_to_a_person_beside_the_first(shop):
    shop.buy(shop.asks("rent", STUMBLES), shop.asks("the rent"))
    held = handover(shop.payments[1])
    assert (held["reason"], held["may_have_happened"], shop.paid) == ("possible_repeat", True, ["rent"])
    assert [(each["params"], each["result"]) for each in held["earlier_calls"]] == [({"memo": "rent"}, "receipt")]
    decisions.resume(open_ledger(), held["handover_id"], {}, "ann")
    assert shop.stack.wait(shop.payments[1])["status"] == "SUCCEEDED" and shop.paid == ["rent", "the rent"]


def test_so_does_one_made_by_a_middle_agent_that_was_reworded(shop):
    shop.broker.answers(shop.asks("rent"))
    shop.buy(shop.asks("a", STUMBLES, "broker"), shop.asks("b", "done", "broker"))
    assert (handover(shop.payments[-1])["reason"], shop.paid) == ("possible_repeat", ["rent"])


def test_an_attempt_that_has_rejoined_the_first_payment_may_make_a_second(shop):
    shop.buy(shop.asks("rent", STUMBLES), lambda call: [shop.asks(memo)(call) for memo in ("rent", "gas")])
    assert shop.paid == ["rent", "gas"]


def test_under_one_key_a_reworded_payment_rejoins_the_first_with_a_warning(shop):
    task = shop.buy(shop.asks("rent", STUMBLES, idempotency_key="k"), shop.asks("the rent", idempotency_key="k"))
    assert shop.paid == ["rent"] and shop.payments[0] == shop.payments[1]
    assert "idempotency_key" in task["warnings"][0]


def test_a_failed_payment_is_not_reopened_once_it_was_made_in_other_words(shop):
    shop.bank.answers(REFUSES, "receipt")
    task = shop.buy(shop.asks("rent", STUMBLES), shop.asks("the rent", REFUSES), shop.asks("rent"))
    assert (task["status"], shop.paid) == ("FAILED", ["rent", "the rent"])
    shop.retry(task)
    assert shop.paid == ["rent", "the rent"]
    assert handover(shop.payments[0])["reason"] == "possible_repeat"


def test_rejecting_an_unknown_outcome_does_not_clear_the_way_for_a_reworded_one(shop):
    def cut_short(call):
        shop.ask(call, "RUNNING", capability="pay", params={"memo": "rent"})
        eventually(lambda: shop.paid)
        return REFUSES

    shop.bank.answers(HANGS, "receipt")
    task = shop.buy(cut_short, shop.asks("the rent"))
    decisions.reject(open_ledger(), handover(shop.payments[0])["handover_id"], None, "ann")
    shop.retry(task)
    assert shop.paid == ["rent"]
    assert handover(shop.payments[1])["reason"] == "possible_repeat"


@pytest.mark.parametrize("named", [None, f"00-{'1' * 32}-{'2' * 16}-01"], ids=["nothing", "a stranger"])
def test_an_agents_own_work_pays_only_through_an_approval(shop, named):
    shop.broker.answers(shop.asks("rent"))
    for capability in ("pay", "broker"):
        task = {"capability": capability, "params": {"memo": "rent"}}
        sent = shop.tokens["buyer"].post("/v1/tasks?wait=30", json=task, headers=named and {"traceparent": named})
        assert handover(shop.payments[0] if shop.payments else sent.json()["task_id"])["reason"] == "approval"
    assert not shop.paid


def test_a_call_that_names_an_ended_attempt_is_cancelled(shop):
    shop.buy("done")
    headers = {"traceparent": shop.buyer.calls[-1].headers["traceparent"]}
    late = shop.tokens["buyer"].post("/v1/tasks", json={"capability": "pay"}, headers=headers)
    assert late.json()["error"]["code"] == "cancelled"


@pytest.mark.parametrize("through_a_broker", [False, True])
def test_an_approval_is_withdrawn_when_its_caller_fails_and_asked_again_by_a_retry(shop, through_a_broker):
    def needs_approval(call):
        shop.ask(call, steps=[{"id": "a", "capability": "pay", "approval": True}], params={"memo": "rent"})
        return "asked" if through_a_broker else REFUSES

    shop.broker.answers(needs_approval)
    task = shop.buy(shop.asks("a", REFUSES, "broker") if through_a_broker else needs_approval, "done")
    payment = shop.payments[-1]
    assert (get_task(payment)["status"], inbox(payment)) == ("TERMINATED", [])
    shop.retry(task)
    decisions.resume(open_ledger(), handover(payment)["handover_id"], {}, "ann")
    assert shop.stack.wait(payment)["status"] == "SUCCEEDED" and shop.paid == ["rent"]


@pytest.mark.parametrize("failure", ["refusal", "deadline"])
@pytest.mark.parametrize("settled", ["before", "completed after", "resumed after"])
def test_an_unknown_outcome_outlasts_its_failed_caller_and_its_retry(shop, failure, settled):
    def cut_short(call):
        shop.ask(call, "RUNNING", capability="pay", params={"memo": "rent"})
        eventually(lambda: shop.paid)
        time.sleep(3 * (failure == "deadline"))
        return REFUSES

    shop.bank.answers(HANGS, "receipt")
    task = shop.buy(cut_short, shop.asks("rent"), deadline_ms=2000 if failure == "deadline" else None)
    unknown = handover(payment := shop.payments[0])
    assert (task["status"], unknown["reason"]) == ("FAILED", "outcome_unknown")
    with pytest.raises(ReachError, match="nothing more starts"):
        decisions.resume(open_ledger(), unknown["handover_id"], {}, "ann")
    if settled == "before":
        decisions.complete(open_ledger(), unknown["handover_id"], "receipt", "ann")
    shop.retry(task)
    if settled == "completed after":
        decisions.complete(open_ledger(), unknown["handover_id"], "receipt", "ann")
    elif settled == "resumed after":
        decisions.resume(open_ledger(), unknown["handover_id"], {}, "ann")
    ended = shop.stack.wait(payment)
    assert (ended["status"], ended["result"]) == ("SUCCEEDED", "receipt")
    assert shop.paid == ["rent"] * (1 + (settled == "resumed after"))
