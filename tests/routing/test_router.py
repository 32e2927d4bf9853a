"""Which agent gets a step."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import Limits
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet
from reach_routing.model.steps import History
from reach_routing.selection.candidates import Need
from reach_routing.selection.ranking import Health
from reach_routing.selection.router import OUTAGES, HealthReader, decide
from reach_routing.workflows.submissions import Submission

NAMES = "abcde"


def fleet(cards=None, **sections):
    agents = [{"agent_id": name, "capabilities": ["x.y"]} | (cards or {}).get(name, {}) for name in NAMES]
    return Catalog(Fleet.read({"agents": agents, **sections}))


def route(targets, **more):
    return {"capability": "x.y", "targets": targets, **more}


def decision(catalog, params=None, seed="s", **health):
    agents = HealthReader(lambda names: {name: Health(**health.get(name, {})) for name in names})
    return decide(catalog, Need("x.y", params or {}), agents, seed)


def chosen(*args, **health):
    return decision(*args, **health).offer.agent_id


names = st.sampled_from(NAMES)
weights = st.dictionaries(names, st.integers(0, 100), min_size=1).filter(lambda targets: any(targets.values()))
healths = st.fixed_dictionaries(
    dict.fromkeys(
        NAMES,
        st.fixed_dictionaries(
            {
                "outage": st.none() | st.sampled_from(sorted(OUTAGES)),
                "load": st.integers(0, 2),
                "success_rate": st.sampled_from([0.5, 1.0]),
            }
        ),
    )
)


@given(weights, st.lists(names, unique=True), healths, st.text())
def test_a_route_gives_an_able_target_else_the_first_able_fallback_else_waits_within_itself(
    targets, fallback, health, seed
):
    made = decision(fleet(routes=[route(targets, fallback=fallback)]), {}, seed, **health)
    weighted = [name for name in targets if targets[name]]
    able = [n for n in weighted if not health[n]["outage"]] or [n for n in fallback if not health[n]["outage"]][:1]
    lack_a_worker = [name for name in weighted + fallback if health[name]["outage"] == "no_worker"]
    assert made.offer.agent_id in (able or lack_a_worker or weighted + fallback)
    assert (made.waits is None) == bool(able)


@given(st.lists(st.integers(0, 1), min_size=5, max_size=5), healths, st.text())
def test_with_no_route_priority_then_load_then_success_rate_decide(priorities, health, seed):
    cards = {name: {"priority": priority} for name, priority in zip(NAMES, priorities, strict=True)}
    made = decision(fleet(cards), {}, seed, **health)
    ranks = {
        name: (cards[name]["priority"], -state["load"], state["success_rate"])
        for name, state in health.items()
        if not state["outage"]
    }
    assert ranks.get(made.offer.agent_id) == max(ranks.values(), default=None)
    assert made.explained()["lost"].keys() == set(NAMES) - {made.offer.agent_id}


@given(weights, names, st.text())
def test_a_session_moves_only_to_an_agent_that_gained_weight_or_from_one_that_is_down(targets, other, session):
    catalog = fleet(routes=[route(targets)])
    first = chosen(catalog, {}, session)
    assert chosen(catalog, {}, session, **{first: {"load": 99}}) == first
    assert chosen(fleet(routes=[route(targets | {other: 200})]), {}, session) in (first, other)
    if other != first:
        assert chosen(catalog, {}, session, **{other: {"outage": "paused"}}) == first


@pytest.mark.parametrize("shares", [{"a": 70, "b": 25, "c": 5}, None])
def test_shares_follow_the_weights_and_equals_share_equally(shares):
    catalog = fleet(routes=[route(shares)] if shares else [])
    counts = Counter(chosen(catalog, {}, str(n)) for n in range(3000))
    assert {name: n / 30 for name, n in counts.items()} == pytest.approx(shares or dict.fromkeys(NAMES, 20), abs=2.5)


def test_an_agent_named_only_under_a_condition_serves_nothing_else():
    catalog = fleet({"a": {"priority": 9}}, routes=[route("a", when="params.region == 'cn'")])
    assert chosen(catalog, {"region": "cn"}, a={"outage": "offline"}) == "a"
    assert "a" not in (chosen(catalog, {"region": "us"}), chosen(catalog, {}))


def test_a_condition_that_errors_is_an_error():
    with pytest.raises(ReachError, match="expression_failed"):
        chosen(fleet(routes=[route("a", when="params.n > 1"), route("b")]), {"n": "many"})


def test_schemas_filter_and_only_they_make_params_invalid():
    cards = {"a": {"input_schema": {"n": "string"}}, "b": {"input_schema": {"n": "integer"}}}
    catalog = fleet(cards, routes=[route(["a", "b"])])
    assert chosen(catalog, {"n": 1}, b={"outage": "offline"}) == "b"
    with pytest.raises(ReachError, match=r"invalid_params: .*params\.n"):
        chosen(catalog, {"n": None})


def test_a_name_is_exact_then_an_alias_then_the_same_domain_then_the_default_agent():
    cards = {"e": {"capabilities": [{"name": "pay.send", "at_most_once": True}]}}
    catalog = fleet(cards, aliases={"old": "x.y"}, routing={"fuzzy": True, "default_agent": "a"})
    found = [catalog.resolve(name) for name in ("X.Y", "OLD", "x.z", "pay.sent")]
    assert [(each.capability, each.agent_id, bool(each.warning)) for each in found] == [
        ("x.y", None, False),
        ("x.y", None, False),
        ("x.y", None, True),
        ("pay.sent", "a", True),
    ]
    for strict in (fleet(cards), fleet(cards, routing={"fuzzy": True, "default_agent": "e"})):
        with pytest.raises(ReachError, match=r"capability_not_found: .*did you mean pay\.send"):
            strict.resolve("pay.sent")


def test_no_stand_in_serves_a_workflows_step():
    catalog = fleet(routing={"fuzzy": True, "default_agent": "a"})
    with pytest.raises(ReachError, match=r"capability_not_found: .*did you mean x\.y"):
        Submission(steps=[{"id": "near", "capability": "x.z"}]).plan(catalog, Limits())


def test_a_near_name_never_reaches_a_payment_through_a_tools_fallback():
    tools = [{"name": "pay.quote", "fallback": "pay.book"}, {"name": "pay.book", "fallback": "pay.send"}]
    cards = {"e": {"capabilities": [*tools, {"name": "pay.send", "at_most_once": True}]}}
    with pytest.raises(ReachError, match="capability_not_found"):
        fleet(cards, routing={"fuzzy": True}).resolve("pay.quot")


@pytest.mark.parametrize(("down", "is_fair"), [("", True), ("a", True), ("ab", False)])
def test_a_draw_is_fair_while_two_targets_are_in_it(down, is_fair):
    health = {name: {"outage": "paused"} for name in down}
    assert decision(fleet(routes=[route(["a", "b", "c"])]), **health).is_fair_draw == is_fair


def test_a_step_that_failed_at_an_agent_which_its_route_has_since_dropped_goes_to_the_targets():
    need = Need("x.y", {}, history=History(left=(("a", "x.y"),), failed_over=True, code="agent_failed"))
    agents = HealthReader(lambda names: {name: Health() for name in names})
    assert decide(fleet(routes=[route("b")]), need, agents, "s").offer.agent_id == "b"
    with pytest.raises(ReachError, match="agent_failed"):
        decide(fleet(routes=[route(["a", "b"])]), need, agents, "s")
