"""Fleet files: what they mean, how they change a fleet, and how their mistakes are told."""

import pytest

from reach_routing.common.errors import BadFile, Mistake, ReachError
from reach_routing.common.limits import Limits
from reach_routing.fleet import changes
from reach_routing.fleet.source import Source
from reach_routing.fleet.writing import as_yaml
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet

AGENT = """\
agents:
  - agent_id: weather-bot
    endpoint: http://127.0.0.1:9001/run
    capabilities: [Weather.Query]
"""
SECOND = "  - {agent_id: other, endpoint: 'http://127.0.0.1:9002', capabilities: [%s]}\n"
ROUTE = "routes:\n  - capability: weather.query\n    targets: {weather-bot: 1}\n"


def applied(text, current=None):
    source = Source("reach.yaml", text.encode(), Limits())
    try:
        return changes.apply(current or Fleet(), Fleet.read(source.data), Limits())
    except Mistake as mistake:
        raise source.blame(mistake) from None


@pytest.mark.parametrize(
    ("more", "line", "said"),
    [
        ("    timeout: 5", 5, "unknown key; did you mean timeout_ms"),
        ("rutes: []", 5, "did you mean routes"),
        ("retry_policy:\n  max_retrys:", 6, "did you mean max_retries"),
        ("    timeout_ms: 3s", 5, "whole number"),
        ("    timeout_ms: true", 5, "should be a number"),
        ("    rate_limit: 0/s", 5, "such as 5/s"),
        ("    name: a\n    display_name: b", 6, "given twice"),
        ("    headers: {X-Key: {env: HOME}}", 5, "REACH_AGENT_"),
        ("    headers: {Authorization: Bearer x}", 5, "would be stored"),
        ("    headers:\n      X-A: a\n      x-a: b", 7, "duplicate key"),
        ("    input_schema:\n      city: strng", 6, "did you mean string"),
        ("    input_schema:\n      city: {requierd: true}", 6, "did you mean required"),
        (SECOND.replace("other", "weather-bot") % "a", 5, "duplicate agent"),
        (SECOND % "Reach.webhook", 5, "reserved"),
        (SECOND % "a.b, A.B", 5, "duplicate capability"),
        ("routing:\n  default_agent: wether-bot", 6, "did you mean weather-bot"),
        ("aliases:\n  a: weather.qery", 6, "did you mean weather.query"),
        ("aliases:\n  a: b\n  b: a", 6, "a cycle"),
        ("aliases:\n  a: weather.query\n  A: weather.query", 7, "duplicate key"),
        (ROUTE + "    fallback:\n      - wether-bot", 9, "unknown agent wether-bot; did you mean weather-bot"),
        (ROUTE.replace("capability: weather.query", "intent: weather.qery"), 6, "did you mean weather.query"),
        (ROUTE.replace(": 1", ": 0"), 7, "above 0"),
        (ROUTE + "    when: params.a ==", 8, "when"),
        (ROUTE + ROUTE.removeprefix("routes:\n"), 8, "can never match"),
    ],
)
def test_a_mistake_names_the_file_line_cause_and_nearest_name(more, line, said):
    with pytest.raises(BadFile, match=f"reach.yaml, line {line}: .*{said}"):
        applied(AGENT + more)


def test_values_mean_what_the_person_meant():
    fleet = applied(AGENT + "    version: 1.10\n    display_name: NO\n    scopes: 2024\nrouting: {semantic: false}")
    [card] = fleet.agents
    assert (card.version, card.name, card.scopes, card.capabilities[0].name) == (
        "1.10",
        "NO",
        ["2024"],
        "weather.query",
    )


def test_a_policy_takes_each_value_from_the_nearest_level_that_sets_it():
    fleet = applied(
        "retry_policy: {max_retries: 7, backoff_base_ms: 1, retry_on_timeout: false}\n"
        + AGENT.replace("Weather.Query", "{name: a, retry_policy: {backoff_base_ms: 3}}")
        + "    retry_policy: {max_retries: null, backoff_base_ms: 2, retry_on_status: [500]}"
    )
    assert Catalog(fleet).offer("weather-bot", "a").retry_policy.model_dump() == {
        "max_retries": 7,
        "backoff_base_ms": 3,
        "retry_on_status": [500],
        "retry_on_timeout": False,
    }


def test_apply_replaces_only_the_sections_given_and_keeps_other_agents():
    first = applied(AGENT + ROUTE + "aliases: {today: weather.query}")
    second = applied("agents:\n" + SECOND % "a" + "aliases: {}", first)
    assert [card.agent_id for card in second.agents] == ["weather-bot", "other"]
    assert (second.routes, second.aliases) == (first.routes, {})


def test_an_exclusive_capability_takes_no_second_provider():
    fleet = applied("agents:\n" + SECOND % "{name: weather.query, exclusive: true}")
    with pytest.raises(ReachError, match=r"capability_conflict: .*other offers it"):
        applied(AGENT, fleet)


def test_a_route_keeps_its_agents():
    fleet = applied(AGENT + ROUTE)
    with pytest.raises(ReachError, match=r"agent_in_use: the route for weather\.query"):
        changes.unregister(fleet, "weather-bot", Limits())
    with pytest.raises(Mistake, match="change that first"):
        changes.register(fleet, Card.read(fleet.agents[0].written() | {"capabilities": ["a"]}), Limits())


def test_what_is_exported_applies_as_the_same_fleet():
    fleet = applied(
        AGENT
        + "    version: 1.10\n    headers: {X-Team: 007, Authorization: {env: REACH_AGENT_KEY}}\n"
        + "    input_schema: {region: {enum: [NO, 1, null]}}\n"
        + ROUTE
        + "workflows:\n  w:\n    steps:\n      - {id: a, intent: weather.query, when: 'true', otherwise: null}\n"
    )
    assert applied(as_yaml(fleet.written())).written() == applied(as_yaml(fleet.written()), fleet).written()
    assert applied(as_yaml(fleet.written())) == fleet


@pytest.mark.parametrize("name", ["x.İ", "मौसम.पूछें", "อากาศ.วันนี้", "天气.查询"])
def test_a_name_in_any_script_can_be_stored_and_read_again(name):
    fleet = applied(AGENT + SECOND % name)
    assert Fleet.read(fleet.written()).agents[1].capabilities[0].name == name.lower()


def test_a_schemas_choices_are_text_where_it_asks_for_a_string():
    texts = "version: {type: [string, 'null'], enum: [1.10]}, on: {type: string, const: true}"
    fields = "{" + texts + ", rate: {type: number, enum: [1.10]}}"
    for written in (fields, f"{{type: object, properties: {fields}}}"):
        offer = Catalog(applied(f"{AGENT}    input_schema: {written}\n")).offer("weather-bot", "weather.query")
        assert offer.input_schema.objection({"version": "1.10", "on": "true", "rate": 1.1}, "params") is None
        assert "params.version" in offer.input_schema.objection({"version": "1.1"}, "params")
