"""The retry policy, played out against the router."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_routing.common.errors import ReachError
from reach_routing.model import outcomes
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet
from reach_routing.model.outcomes import Kind
from reach_routing.model.plans import Node
from reach_routing.model.policies import RetryPolicy
from reach_routing.model.steps import History, Step
from reach_routing.model.workflows import StepSpec
from reach_routing.policy.failure import LONGEST_WAIT_MS, Rules, after_failure, after_no_answer, backoff_ms
from reach_routing.selection.candidates import Need
from reach_routing.selection.ranking import Health
from reach_routing.selection.router import HealthReader, decide

POLICY = RetryPolicy()
NODE = Node(spec=StepSpec(id="main", capability="x"))
ROUTE = {"capability": "x", "targets": ["a"], "fallback": ["c", "a", "b"]}


def http(status, **more):
    return outcomes.of_status(status, b"", POLICY, **more)


def rules(max_retries=2, max_wait_ms=0):
    return Rules(NODE, RetryPolicy(max_retries=max_retries), 10_000, max_wait_ms, 0.5, bool)


def play(script, routes=(), max_retries=2, max_wait_ms=0, **state):
    """The agents called, as one word, and how the step ended. The last outcome repeats, a second apart."""
    agents = [{"agent_id": name, "capabilities": "x", "priority": -n} for n, name in enumerate("abcd")]
    catalog = Catalog(Fleet.read({"agents": agents, "routes": list(routes)}))
    called, need = "", Need("x", {}, history=History())
    while len(called) < 100:
        try:
            offer = decide(catalog, need, HealthReader(lambda names: {name: Health() for name in names}), "s").offer
        except ReachError as error:
            return called, error
        outcome = script[min(len(called), len(script) - 1)]
        called += offer.agent_id
        step = Step(id="main", agent=offer.agent_id, capability="x", attempts=len(called), **state)
        step = step.model_copy(update={"history": need.history, "started_at": 1000 * len(called)})
        order, need.history = after_failure(step, after_no_answer(step, outcome), rules(max_retries, max_wait_ms))
        need.current = offer.key
        if order.kind not in ("retry", "reroute"):
            return called, order
    pytest.fail(f"it never ends: {called}")


@pytest.mark.parametrize(
    ("outcome", "kind", "counts"),
    [
        *((http(status), Kind.RETRYABLE, True) for status in (500, 502, 503, 504, 529)),
        *((http(status), Kind.FINAL, True) for status in (302, 401, 402, 403, 404, 501)),
        *((http(status), Kind.REFUSED, False) for status in (400, 409, 422)),
        *(
            (outcomes.of_body(body), Kind.FINAL, True)
            for body in (b"<p>", b"[]", b"{}", b'{"status": "ok", "data": 1}')
        ),
        (http(429), Kind.THROTTLED, False),
        (outcomes.timed_out(1, POLICY), Kind.RETRYABLE, True),
        (outcomes.timed_out(1, RetryPolicy(retry_on_timeout=False)), Kind.FINAL, True),
        (outcomes.of_reply({"status": "FAILED_RETRYABLE"}), Kind.RETRYABLE, True),
        (outcomes.of_reply({"status": "failed_final"}), Kind.REFUSED, False),
        (outcomes.of_reply({"status": "need_handover"}), Kind.HANDOVER, False),
        (outcomes.of_reply({"data": None}), Kind.SUCCESS, False),
    ],
)
def test_each_ending_has_its_outcome_and_its_weight_with_the_breaker(outcome, kind, counts):
    assert (outcome.kind, outcome.blames_agent) == (kind, counts)


@pytest.mark.parametrize(
    ("status", "routes", "expected"),
    [
        (503, [], "aaabbbcccddd"),
        (503, [ROUTE], "aaacccbbb"),
        (404, [], "abcd"),
        (422, [], "a"),
        (422, [ROUTE], "acb"),
    ],
)
def test_a_step_retries_then_moves_on_and_fails_with_every_cause(status, routes, expected):
    called, error = play([http(status)], routes)
    assert (called, error.code, error.message.count(f"HTTP {status}")) == (expected, "agent_failed", len(expected))


@given(st.lists(st.sampled_from([503, 429, 404, 422]), min_size=1, max_size=20), st.integers(0, 3), st.booleans())
def test_no_agent_gets_more_than_its_share_or_a_second_visit(statuses, max_retries, routed):
    called, _ = play(list(map(http, statuses)), [ROUTE] * routed, max_retries)
    for counts in ({429}, {503, 404, 422}):  # a 429 spends no retry, and has an allowance of its own
        answers = [statuses[min(n, len(statuses) - 1)] for n in range(len(called))]
        spent = Counter(agent for agent, status in zip(called, answers, strict=True) if status in counts)
        assert max(spent.values(), default=0) <= 1 + max_retries
    assert list(called) == sorted(called, key=("acb" if routed else "abcd").index)


def test_a_lost_worker_spends_no_retry_and_the_third_ends_the_step():
    assert play([outcomes.lost(), outcomes.lost(), http(503)], [ROUTE], 0)[0] == "aaacb"
    called, order = play([outcomes.lost()])
    assert (called, order.error.code) == ("aaa", "worker_lost")


def test_a_failed_probe_spends_no_retry():
    order, history = after_failure(Step(id="main", agent="a", probe=1), http(503), rules())
    assert (order.kind, history.tries, history.left) == ("reroute", 0, ())


@pytest.mark.parametrize(
    "outcome",
    [
        http(500),
        outcomes.lost(),
        outcomes.timed_out(1, POLICY),
        outcomes.of_body(b"?"),
        outcomes.unreachable("", connected=True),
    ],
)
def test_at_most_once_is_repeated_only_with_proof_that_it_did_not_happen(outcome):
    called, order = play([outcomes.unreachable("", connected=False), http(429), outcome], [ROUTE], once=True)
    assert (called, order.reason) == ("aaa", "outcome_unknown")


@given(st.integers(0, 10**6), st.integers(1, 100), st.floats(0, 1))
def test_a_backoff_doubles_with_jitter(base, tries, chance):
    full = min(base * 2 ** (tries - 1), LONGEST_WAIT_MS)
    assert full // 2 <= backoff_ms(RetryPolicy(backoff_base_ms=base), tries, chance) <= full


@pytest.mark.parametrize("status", [429, 503, 409])
def test_retry_after_only_lengthens_a_wait(status):
    step = Step(id="main", agent="a", history=History(unanswered=True).text())
    plain, short, long = (
        after_failure(step, after_no_answer(step, http(status, retry_after_ms=asked)), rules())[0].delay_ms
        for asked in (None, 1, 4321)
    )
    assert (short, long) == (plain, 4321)


@pytest.mark.parametrize(("max_retries", "max_wait_ms", "calls"), [(2, 0, 3), (2, 9000, 10), (20, 9000, 21)])
def test_a_throttled_step_fails_only_after_both_its_wait_and_its_retries(max_retries, max_wait_ms, calls):
    called, error = play([http(429)], [{"capability": "x", "targets": ["a"]}], max_retries, max_wait_ms)
    assert (len(called), error.code) == (calls, "throttled")


def test_each_unanswered_attempt_earns_one_more_timeout_of_409s():
    timeout, route = outcomes.timed_out(1, POLICY), {"capability": "x", "targets": ["a"]}
    assert len(play([timeout, http(409)], [route])[0]) == 1 + 11
    assert len(play([timeout, *[http(409)] * 10, timeout, http(409)], [route])[0]) == 12 + 11
    assert len(play([http(409)], [route])[0]) == 1


@pytest.mark.parametrize(("asks_again", "expected"), [(None, "a"), (False, "a"), (True, "acb")])
def test_a_no_goes_to_a_fallback_only_where_the_route_says_so(asks_again, expected):
    route = ROUTE if asks_again is None else ROUTE | {"fallback_on_refusal": asks_again}
    assert play([outcomes.of_reply({"status": "failed_final"})], [route])[0] == expected
