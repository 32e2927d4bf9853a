"""The JSON Schemas of a tool's hints: one that describes them, and a looser one that the router checks params by.

pydantic takes more than its own schema says: "5" for an int, a second alias, whatever a validator mends. So the
looser schema refuses only what pydantic is sure to refuse, and leaves the rest to the tool's worker.
"""

import hashlib
import json
import math
import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError

from reach_routing.common.payload import Object, dumps

#: A pattern that means the same to JSON Schema, Rust and Python.
_is_portable = re.compile(r"(?:[\w ^$|)*+?{},:/@-]|\((?!\?)|\\\.|\[(?:\w-\w|[\w .])+-?\])*", re.ASCII).fullmatch
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
#: By core schema type: JSON's type, and the text that may be such a value.
_CONVERTED = {
    "int": ("integer", "^[^A-Za-z]+$"),
    "float": ("number", "[0-9]|[iI][nN][fF]|[nN][aA][nN]"),
    "bool": ("boolean", "^([01]|[tTfFyYnNoO][A-Za-z]{0,4})$"),
}


class Describing(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def generate_inner(self, schema: Any) -> Object:
        """A result is held to this schema, so it has no pattern that might be read another way."""
        described = super().generate_inner(schema)
        if self.mode == "serialization" and not _is_portable(described.get("pattern", "")):
            del described["pattern"]
        return described

    def bytes_schema(self, schema: Any) -> Object:
        return {"type": "string"} | ({"contentEncoding": "base64"} if self._config.ser_json_bytes != "hex" else {})

    def ser_schema(self, schema: Any) -> Object | None:
        """The user's own serializer, with no return hint, may give anything."""
        is_own = not (getattr(schema.get("function"), "__module__", None) or "pydantic").startswith("pydantic")
        return {} if is_own and "return_schema" not in schema else super().ser_schema(schema)

    def encode_default(self, dft: Any) -> Any:
        try:
            dumps(default := super().encode_default(dft))
        except ValueError as error:  # such as infinity
            raise PydanticSerializationError(str(error)) from None
        return default


def accepted(schema: Any) -> Object:
    """The looser schema, from a pydantic core schema."""
    if schema["type"] != "definitions":
        return _accepted(schema, {})
    shared = {_name(each["ref"]): _accepted(each, {}) for each in schema["definitions"]}
    root = schema["schema"]
    whole = shared[_name(root["schema_ref"])] if root["type"] == "definition-ref" else _accepted(root, {})
    # A ref holds a memory address, which would make each start of a worker another version.
    text = dumps(whole | {"$defs": shared})
    for number, name in enumerate(shared):
        text = text.replace(name, str(number))
    return dict(json.loads(text))


def _name(ref: str) -> str:
    return hashlib.sha256(ref.encode()).hexdigest()


def _accepted(node: Any, config: Object) -> Object:
    config = node.get("config", config)

    def inner(key: str = "schema") -> Object:
        return _accepted(node[key], config) if key in node else {}

    match node["type"]:
        case "definition-ref":
            return {"$ref": f"#/$defs/{_name(node['schema_ref'])}"}
        case "function-after" | "custom-error" | "dataclass" | "model" | "default":
            return {} if node.get("custom_init") or node.get("on_error", "raise") != "raise" else inner()
        case "nullable":
            return _unless({"type": "null"}, inner())
        case "json-or-python":
            return inner("json_schema")
        case "union" | "tagged-union":
            choices = node["choices"].values() if isinstance(node["choices"], dict) else node["choices"]
            return {"anyOf": [_accepted(each[0] if isinstance(each, tuple) else each, config) for each in choices]}
        case "model-fields" | "typed-dict" | "dataclass-args":
            return _object(node, config)
        case "dict":
            return {"type": "object", "additionalProperties": inner("values_schema")}
        case "list" | "set" | "frozenset":
            may_shrink = node["type"] != "list" or not inner("items_schema")
            lengths = _renamed(node, {"min_length": "minItems"} | ({} if may_shrink else {"max_length": "maxItems"}))
            return {"type": "array", "items": inner("items_schema")} | lengths
        case "tuple":
            return {"type": "array"}
        case "literal":
            return _one_of(node["expected"])
        case "enum" if not node.get("missing"):
            return _one_of([member.value for member in node["members"]])
        case "str":
            return _text(node, config)
        case "int" | "float" | "bool":
            kind, text = _CONVERTED[node["type"]]
            lax = {"type": ["string", "number" if kind == "boolean" else "boolean"], "pattern": text}
            exact = {"type": kind} | _renamed(node, _BOUNDS)
            return exact if node.get("strict", config.get("strict")) else _unless(lax, exact)
        case "date" | "time" | "datetime" | "timedelta" | "decimal":
            return _unless({"type": ["number", "boolean"]}, {"type": "string"})
        case "uuid" | "bytes":
            return {"type": "string"}
        case "none":
            return {"type": "null"}
    return {}


def _unless(lax: Object, exact: Object) -> Object:
    """Not `anyOf`, so that a refusal says what the value should be."""
    return {"if": lax, "else": exact} if exact else {}


def _renamed(node: Object, names: dict[str, str]) -> Object:
    numbers = {key: each for key, each in node.items() if type(each) in (int, float) and abs(each) != math.inf}
    return {keyword: numbers[key] for key, keyword in names.items() if key in numbers}


def _one_of(values: list[Any]) -> Object:
    if all(type(each) is str for each in values):
        return {"enum": values}
    if all(type(each) is int for each in values):
        return _unless({"type": ["string", "boolean"]}, {"enum": values})
    return {}


def _text(node: Object, config: Object) -> Object:
    if node.get("coerce_numbers_to_str", config.get("coerce_numbers_to_str")):
        return {"type": ["string", "number"]}
    if node.get("strip_whitespace", config.get("str_strip_whitespace")):
        return {"type": "string"} | _renamed(node, {"min_length": "minLength"})
    text = {"type": "string"} | _renamed(node, {"min_length": "minLength", "max_length": "maxLength"})
    pattern, engine = node.get("pattern"), node.get("regex_engine", config.get("regex_engine"))
    if isinstance(pattern, str) and engine != "python-re" and _is_portable(pattern):
        text["pattern"] = pattern
    return text


def _object(node: Object, config: Object) -> Object:
    fields = node["fields"] if isinstance(node["fields"], dict) else {each["name"]: each for each in node["fields"]}
    properties: Object = {}
    required = []
    for name, field in fields.items():
        paths = _paths(name, field.get("validation_alias"), config)
        is_simple = len(paths) == len(paths[0]) == 1
        for key, *_ in paths:
            properties[key] = _accepted(field["schema"], config) if is_simple and key not in properties else {}
        is_needed = field.get("required", node.get("total", True)) and field.get("init", True)
        if is_simple and is_needed and field["schema"]["type"] != "default" and paths[0][0] not in required:
            required.append(paths[0][0])
    is_closed = (node.get("extra_behavior") or config.get("extra_fields_behavior")) == "forbid"
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": not is_closed}


def _paths(name: str, alias: Any, config: Object) -> list[list[Any]]:
    """Each place where pydantic looks for a field."""
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return [*paths, [name]] if config.get("validate_by_name") and [name] not in paths else paths
