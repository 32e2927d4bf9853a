"""From a server's list to a card's capabilities."""

import pytest

from reach_routing.common.errors import Mistake
from reach_routing.common.limits import Limits
from reach_routing.fleet import changes, discovery
from reach_routing.fleet.discovery import Listed, Listing
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet

URL = "http://127.0.0.1/"


def card(**more):
    return Card.read({"agent_id": "tools", "protocol": "mcp", "endpoint": URL, **more})


def take(given, *entries, unattended=False, **fleet):
    listing = Listing([Listed(name=each) if isinstance(each, str) else each for each in entries])
    current = Fleet.read(fleet)
    taken, warnings = discovery.take(given, listing, Catalog(current), unattended=unattended)
    stored = Fleet.read(changes.register(current, taken, Limits()).written())
    return {each.name: each for each in Catalog(stored).card("tools").capabilities}, warnings, taken


def test_the_cards_own_word_wins_field_by_field():
    listed = Listed(name="Pay", description="Pays.", input_schema={"type": "object"}, at_most_once=True)
    own = {"name": "pay", "at_most_once": False, "timeout_ms": 5}
    pay = take(card(capabilities=[own]), listed)[0]["pay"]
    assert (pay.at_most_once, pay.timeout_ms, pay.description, pay.remote_name) == (False, 5, "Pays.", "Pay")
    assert take(card(capabilities=[own | {"at_most_once": None}]), listed)[0]["pay"].at_most_once
    assert take(card(input_schema={"cents": "integer"}), listed)[0]["pay"].input_schema is None


def test_a_capability_that_no_server_has_vouched_for_is_at_most_once():
    assert discovery.keep(card(capabilities=["pay"]), []).completed().capabilities[0].at_most_once


def test_a_card_renames_and_chooses():
    renamed = [{"name": "fx.convert", "remote_name": "Convert money"}]
    found, warnings, _ = take(card(capabilities=renamed, only=["get*"]), "Convert money", "getRate", "drop", "a b")
    assert (list(found), warnings) == (["fx.convert", "getrate"], [])


def test_a_name_that_the_server_lacks_is_a_mistake_with_the_nearest():
    with pytest.raises(Mistake, match=r"capabilities\[0\]: tools does not offer serch; did you mean search"):
        take(card(capabilities=["serch"]), "search")


def test_a_tool_in_use_keeps_its_name_against_one_that_differs_in_case():
    first = take(card(), "Echo")[2]
    found, [warning], _ = take(first, "echo", "Echo", agents=[first.written()])
    assert found["echo"].remote_name == "Echo" and warning.startswith("'echo' is left out")


def test_order_is_no_change():
    first = take(card(), "a", Listed(name="b", input_schema={"type": "object", "title": "B"}))[2]
    again = take(first, Listed(name="b", input_schema={"title": "B", "type": "object"}), "a", agents=[first.written()])
    assert again[2].model_dump_json() == first.model_dump_json()


def test_a_server_cannot_take_an_alias_an_exclusive_name_or_unasked_a_strangers_work():
    capabilities = ["refund", {"name": "pay", "exclusive": True}]
    fleet = {
        "agents": [{"agent_id": "bank", "endpoint": URL, "capabilities": capabilities}],
        "aliases": {"give": "pay"},
    }
    found, warnings, _ = take(card(), "give", "pay", "refund", "own", unattended=True, **fleet)
    assert (list(found), len(warnings)) == (["own"], 3)
    assert list(take(card(), "give", "pay", "refund", "own", **fleet)[0]) == ["own", "refund"]


def test_one_server_cannot_fill_the_fleet():
    found, warnings, _ = take(card(), *(f"tool{n}" for n in range(700)))
    assert (len(found), len(warnings)) == (500, 51)
    large = {"type": "object", "description": "x" * 60_000}
    assert len(take(card(), *(Listed(name=f"tool{n}", input_schema=large) for n in range(30)))[0]) == 17


def test_an_agent_registers_again_with_no_more_than_it_had_and_keeps_an_admins_mark():
    old = take(card(capabilities=[{"name": "pay", "at_most_once": True}]), "pay", "look")[2]
    found = take(discovery.confined(card(), old.completed(), None), "pay", "look", "new")[0]
    assert {name: each.at_most_once for name, each in found.items()} == {"pay": True, "look": False}


def test_only_is_for_a_server_that_lists():
    with pytest.raises(Mistake, match="only: is for an agent that lists its own"):
        card(protocol="http", only=["a"])
