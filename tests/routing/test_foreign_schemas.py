import pytest

from reach_routing.fleet.foreign_schemas import usable
from reach_routing.model.schemas import Schema


def takes(field, value):
    schema, dropped = usable({"type": "object", "properties": {"a": field}})
    return not Schema(schema, closed=False).objection({"a": value}, "params"), dropped


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a,b"),
        ({"pattern": r"^[.-\d]+\_\@$"}, "1-._@", "/_@"),
        ({"pattern": r"^{\d{2}}]$"}, "{12}]", "{1}]"),
        ({"pattern": r"^(?!\.)[\w-.]\p{L}$"}, "-é", ".é"),
        ({"patternProperties": {r"^[\w-.]$": {}}, "additionalProperties": False}, {"-": 1}, {",": 1}),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["x"], ["x", 1]),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"type": "string", "description": None, "$id": "#a"}, "x", 1),
    ],
)
def test_another_dialect_keeps_its_meaning(field, good, bad):
    assert (takes(field, good), takes(field, bad)) == ((True, []), (False, []))


@pytest.mark.parametrize(
    ("field", "value", "keyword"),
    [
        ({"pattern": r"^a\Z"}, "a", "pattern"),
        ({"not": {"pattern": r"^a\Z"}}, "b", "pattern"),
        ({"oneOf": [{"pattern": r"^a\Z"}, {"const": "b"}]}, "b", "pattern"),
        ({"patternProperties": {r"a\Z": {}}, "additionalProperties": False}, {"a": 1}, "patternProperties"),
        ({"type": "any"}, 1, "type"),
        ({"required": True}, 1, "required"),
        ({"$ref": "#/$defs/Missing"}, 1, "$ref"),
    ],
)
def test_what_cannot_be_read_is_left_to_the_server(field, value, keyword):
    assert takes(field, value) == (True, [keyword])
