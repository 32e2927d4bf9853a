import pytest

from reach_routing.common.errors import Mistake
from reach_routing.model.schemas import Schema

SHORT = {"city": {"type": "string", "required": True}, "days": "integer"}


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({}, "city"),
        ({"city": 1}, "params.city"),
        ({"city": "", "days": True}, "params.days"),
        ({"city": "", "x": 1}, "'x'"),
    ],
)
def test_an_objection_names_the_field(params, named):
    assert named in Schema(SHORT, closed=True).objection(params, "params")


@pytest.mark.parametrize(("kind", "good"), [("email", "ann@example.com"), ("date", "2024-02-29"), ("uri", "a://b")])
def test_the_short_form_checks_a_format(kind, good):
    field = {"type": "string", "format": kind}
    schema = Schema({"one": field, "many": {"type": "array", "items": field}}, closed=True)
    assert schema.objection({"one": good, "many": [good]}, "params") is None
    assert "params.one" in schema.objection({"one": "2023-02-29"}, "params")
    assert "params.many[0]" in schema.objection({"many": ["no"]}, "params")


def test_an_objection_does_not_repeat_the_value():
    assert "hunter2" not in Schema(SHORT, closed=True).objection({"city": "", "days": "hunter2"}, "params")


def test_a_result_and_a_full_schema_allow_extra_fields():
    assert Schema(SHORT, closed=False).objection({"city": "", "x": 1}, "result") is None
    assert Schema({"type": "object", "properties": {}}, closed=True).objection({"x": 1}, "params") is None


@pytest.mark.parametrize("number", [2**63, 2**64, -(10**40)])
def test_a_large_integer_is_an_integer(number):
    assert Schema({"n": "integer"}, closed=True).objection({"n": number}, "params") is None
    assert "params.n" in Schema({"n": "string"}, closed=True).objection({"n": number}, "params")


def test_a_reference_outside_the_schema_is_never_followed(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(Mistake, match="not a usable JSON Schema"):
        Schema({"type": "object", "$ref": (tmp_path / "other.json").as_uri()}, closed=True)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ({"a": "integer"}, "a"),
        ({"type": "object"}, "abc"),
        ({"type": "object", "properties": {"a": {}}}, "a"),
        ({"type": "object", "properties": {"a": {}}, "additionalProperties": {}}, "abc"),
        ({"type": "object", "properties": {"a": {}}, "required": ["b"]}, "ab"),
        ({"type": "object", "properties": {"a": {}}, "allOf": [{"properties": {"b": {}}}]}, "abc"),
    ],
)
def test_cutting_never_drops_what_a_schema_declares(written, kept):
    assert Schema(written, closed=True).cut(dict.fromkeys("abc", 1)) == dict.fromkeys(kept, 1)
