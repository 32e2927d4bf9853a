import re

from reach.gateway.interop.skills import _by_tool_name
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet


def names(*capabilities, **sections):
    card = {"agent_id": "a", "endpoint": "http://127.0.0.1:9/", "capabilities": list(capabilities)}
    listed = _by_tool_name(Catalog(Fleet.read({"agents": [card], **sections})))
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool) for tool in listed)
    return {skill.name: tool for tool, skill in listed.items()}


def test_in_a_clash_the_real_name_wins_and_the_other_has_a_stable_suffix():
    assert names("a.b") == {"a.b": "a_b"}
    clash = names("a.b", "a_b", "x" * 65, "天气")
    assert clash["a_b"] == "a_b" and clash["a.b"].startswith("a_b-") and len(clash) == 4
    assert names("a.b", "c", aliases={"a_b": "c"})["a.b"] == clash["a.b"]
    assert names("a.b", workflows={"a_b": {"steps": [{"id": "s", "capability": "a.b"}]}})["a.b"] == clash["a.b"]


def test_of_two_dotted_names_that_clash_neither_takes_the_others_calls():
    assert "a_b_c" not in names("a.b_c", "a_b.c").values()
