"""The fleet file's JSON Schema, for editors. It has the synonyms and short forms that the models read."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from reach_routing.common.payload import Object
from reach_routing.model.fleet import Fleet


def file_schema(model: type[Fleet]) -> Object:
    schema = model.model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect} | schema | {"title": "Agent-Reach fleet file"}


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Object:
        described, model = super().model_schema(schema), schema["cls"]
        fields, required = described["properties"], described.pop("required", [])
        for name in fields.keys() - required:  # a key with no value is its default
            default = {"default": value} if (value := fields[name].pop("default", None)) else {}
            fields[name] = _any_of(fields[name], {"type": "null"}) | default
        for synonym, name in model.synonyms.items():
            fields[synonym] = fields[name]
            if name in required:
                required.remove(name)
                described.setdefault("allOf", []).append({"anyOf": [{"required": [name]}, {"required": [synonym]}]})
        return described | ({"required": required} if required else {})

    def function_before_schema(self, schema: Any) -> Object:
        """Each of these validators widens what may be written, in a way that follows from the type under it."""
        described, name = super().function_before_schema(schema), schema["function"]["function"].__name__
        if name == "_equal_weights":
            return _any_of(described, {"type": "string"}, {"type": "array", "items": {"type": "string"}})
        if name == "_from_one_value":
            return _any_of(described, {"type": ["string", "number"]})
        if name == "_as_written":
            return described | {"type": ["string", "number"]}
        if name == "_truth_as_text":
            return _any_of(described, {"type": "boolean"})
        return _any_of(*map(_widened, described.get("anyOf", [described]))) if name != "_read_keys" else described


def _widened(described: Object) -> Object:
    """A list may be its one member, and a word from a fixed set may be in either case."""
    if described.get("type") == "array":
        return _any_of(described, described["items"])
    if words := described.get("enum") or [described[key] for key in described.keys() & {"const"}]:
        return {"enum": list(dict.fromkeys(form for word in words for form in (word, word.swapcase())))}
    return described


def _any_of(*choices: Object) -> Object:
    flat = [each for choice in choices for each in (choice["anyOf"] if choice.keys() == {"anyOf"} else [choice])]
    distinct = [each for place, each in enumerate(flat) if each not in flat[:place]]
    return {"anyOf": distinct} if len(distinct) > 1 else dict(distinct[0])
