"""The retry policy, played out against the router."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_routing import outcomes
from reach_routing.candidates import Need
from reach_routing.errors import ReachError
from reach_routing.failure import LONGEST_WAIT_MS, after_failure, backoff_ms
from reach_routing.fleets.catalog import Catalog
from reach_routing.fleets.fleet import Fleet
from reach_routing.fleets.policies import RetryPolicy
from reach_routing.graphs.plans import Node
from reach_routing.graphs.workflows import StepSpec
from reach_routing.outcomes import Kind
from reach_routing.ranking import Health
from reach_routing.router import Vitals, decide
from reach_routing.steps import History, Step

POLICY = RetryPolicy()
NODE = Node(spec=StepSpec(id="main", capability="x"))
ROUTE = {"capability": "x", "targets": ["a"], "fallback": ["c", "a", "b"]}


def http(status, **more):
    return outcomes.of_status(status, b"", POLICY, **more)


def play(script, routes=(), max_retries=2, **state):
    """The agents called, as one word, and how the step ended. The script's last outcome repeats."""
    agents = [{"agent_id": name, "capabilities": "x", "priority": -n} for n, name in enumerate("abcd")]
    catalog = Catalog(Fleet.read({"agents": agents, "routes": list(routes)}))
    called, need = "", Need("x", {}, history=History())
    while len(called) < 100:
        try:
            offer = decide(catalog, need, Vitals(lambda names: {name: Health() for name in names}), "s").offer
        except ReachError as error:
            return called, error
        outcome = script[min(len(called), len(script) - 1)]
        called += offer.agent_id
        step = Step(id="main", agent=offer.agent_id, capability="x", attempts=len(called), **state)
        step = step.model_copy(update={"history": need.history})
        order, need.history = after_failure(step, NODE, outcome, RetryPolicy(max_retries=max_retries), 0.5, bool)
        need.current = offer.key
        if order.kind not in ("retry", "reroute"):
            return called, order
    pytest.fail(f"it never ends: {called}")


@pytest.mark.parametrize(
    ("outcome", "kind", "counts"),
    [
        *((http(status), Kind.RETRYABLE, True) for status in (500, 502, 503, 504)),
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
    assert max(Counter(called).values()) <= 1 + max_retries
    assert list(called) == sorted(called, key=("acb" if routed else "abcd").index)


def test_a_lost_worker_spends_no_retry_and_the_third_ends_the_step():
    assert play([outcomes.lost(), outcomes.lost(), http(503)], [ROUTE], 0)[0] == "aaacb"
    called, order = play([outcomes.lost()])
    assert (called, order.error.code) == ("aaa", "worker_lost")


def test_a_failed_probe_spends_no_retry():
    order, history = after_failure(Step(id="main", agent="a", probe=1), NODE, http(503), POLICY, 0.5, bool)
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
def test_a_backoff_doubles_with_jitter_and_is_longer_when_throttled(base, tries, chance):
    policy, full = RetryPolicy(backoff_base_ms=base), min(base * 2 ** (tries - 1), LONGEST_WAIT_MS)
    wait = backoff_ms(policy, tries, http(503), chance)
    assert full // 2 <= wait <= full
    assert backoff_ms(policy, tries, http(429), chance) >= wait
    assert backoff_ms(policy, tries, http(429, retry_after_ms=1234), chance) == 1234
