"""One at-most-once step, played through the real router, failure policy and retry, under any luck and any person."""

from hypothesis import given, settings
from hypothesis import strategies as st

from reach_routing.common.limits import Limits
from reach_routing.model import outcomes
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.plans import Node, Plan
from reach_routing.model.policies import RetryPolicy
from reach_routing.model.steps import Failure, Handover, History, Step
from reach_routing.model.workflows import StepSpec
from reach_routing.policy import doubt
from reach_routing.policy.advance import next_order
from reach_routing.policy.reopening import reopen
from reach_routing.policy.verdicts import Terms, verdict
from reach_routing.selection.ranking import Health
from reach_routing.selection.router import HealthReader

POLICY, LIMITS = RetryPolicy(), Limits()
#: Each outcome, and whether the payment may have been made. That is stated here, and not asked of the code.
OUTCOMES = {
    "paid": (Outcome(Kind.SUCCESS, result=True), True),
    "paid, but unacceptable": (Outcome(Kind.SUCCESS, result=False), True),
    "timeout": (outcomes.timed_out(1, POLICY), True),
    "dropped": (outcomes.unreachable("dropped", connected=True), True),
    "lost": (outcomes.lost(), True),
    "unreadable": (outcomes.of_body(b"<p>"), True),
    "isError": (Outcome(Kind.REFUSED, is_no=True, ends_step=True), True),
    "no connection": (outcomes.unreachable("refused", connected=False), False),
    "429": (outcomes.of_status(429, b"", POLICY), False),
    "429 for an hour": (outcomes.of_status(429, b"", POLICY, 3_600_000), False),
    **{str(status): (outcomes.of_status(status, b"", POLICY), status >= 500) for status in (401, 409, 422, 500, 503)},
    "need_handover": (outcomes.of_reply({"status": "need_handover"}), True),
    **{status: (outcomes.of_reply({"status": status}), False) for status in ("failed_retryable", "failed_final")},
}
ROUTES = [
    [],
    [{"capability": "pay", "targets": ["a"], "fallback": ["b"], "fallback_on_refusal": True}],
    [{"capability": "pay", "targets": ["b"]}],
]
CARDS = [{"agent_id": name, "capabilities": [{"name": "pay", "at_most_once": True}]} for name in "ab"]
CATALOGS = [Catalog(Fleet.read({"agents": CARDS, "routes": routes})) for routes in ROUTES]
CATALOGS += [Catalog(Fleet.read({"agents": [card]})) for card in CARDS]
RULES = [[], [{"fallback_agent": "b"}], [{"action": "NEED_HANDOVER"}]]


class Payment:
    """A task of one step, which carries out orders as the ledger would."""

    id, metadata, session_id, callers, calling_tools, is_agents_own = "t", {}, None, (), (), False

    def __init__(self, on_fail):
        spec = StepSpec(id="main", capability="pay", require="result", on_fail=on_fail)
        self.plan, self.step, self.now = Plan(steps={"main": Node(spec=spec)}), Step(id="main"), 1

    def params(self, _):
        return {}

    shown = params

    def earlier_calls(self, *_):
        return []

    def change(self, **fields):
        self.step = self.step.model_copy(update=fields)

    def carry_out(self, order):
        self.change(status="ROUTING", once=False)
        if order.history:
            self.change(history=History.model_validate_json(order.history))
        match order.kind:
            case "queue":
                self.change(status="DISPATCHED", agent=order.agent, capability=order.capability, not_before=None)
            case "retry":
                self.change(not_before=self.now + order.delay_ms)
            case "wait":
                self.now = self.step.not_before
            case "hand_over":
                self.change(status="NEED_HANDOVER", handover=Handover(id="h", reason=order.reason, at=self.now))
            case "finish":
                self.change(status=order.status, error=order.error, blocks=order.blocks)

    def route(self, catalog, down):
        agents = HealthReader(
            lambda names: {name: Health(outage="breaker_open" if name == down else None) for name in names}
        )
        self.carry_out(next_order(self, self.step, catalog, agents, LIMITS, self.now))

    def attempt(self, catalog, outcome):
        self.change(attempts=self.step.attempts + 1, once=True, started_at=self.now)
        self.carry_out(verdict(self, self.step, Terms.of(self.step, catalog), outcome, catalog))

    def resume(self):
        self.change(status="ROUTING", history=doubt.after_resume(self.step), handover=None)

    def retry(self):
        [reset], _ = reopen(self.plan, {"main": self.step})
        self.step = Step(id="main", attempts=self.step.attempts, history=reset.history)

    def fail_with_its_caller(self):
        if not (self.step.handover and self.step.handover.reason == "outcome_unknown"):
            self.change(status="TERMINATED", handover=None, blocks=True, error=Failure(code="cancelled", message=""))


MOMENTS = st.tuples(
    st.sampled_from(sorted(OUTCOMES)),
    st.sampled_from(range(len(CATALOGS))),
    st.sampled_from([None, "a", "b"]),
    st.sampled_from([False] * 7 + [True]),
)


@settings(max_examples=400)
@given(st.sampled_from(RULES), st.lists(MOMENTS, min_size=10, max_size=40))
def test_a_call_that_may_have_happened_is_sent_again_only_to_its_agent_and_on_a_persons_word(on_fail, moments):
    task, may_have_paid, has_word = Payment(on_fail), None, False
    for name, fleet, down, caller_fails in moments:
        if caller_fails:
            task.fail_with_its_caller()
        elif task.step.status == "ROUTING":
            task.route(CATALOGS[fleet], down)
        elif task.step.status == "DISPATCHED":
            assert not may_have_paid or (has_word and task.step.agent == may_have_paid)
            outcome, may_have_effect = OUTCOMES[name]
            may_have_paid = task.step.agent if may_have_effect else may_have_paid
            has_word = has_word and name.startswith("429")
            task.attempt(CATALOGS[fleet], outcome)
        elif task.step.status == "NEED_HANDOVER":
            has_word = True
            task.resume()
        else:
            has_word = False
            task.retry()
        if task.step.status == "SUCCEEDED":
            return
        assert doubt.may_have_happened(task.step) == bool(may_have_paid)
