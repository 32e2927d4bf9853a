"""Skills as MCP tools, and tasks as their results."""

from contextlib import suppress
from typing import Any

from mcp import types
from pydantic import TypeAdapter, ValidationError

from reach.gateway.interop import files
from reach.gateway.interop.skills import Skill
from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps
from reach_routing.model.catalog import Catalog
from reach_routing.model.steps import Status

_blocks = TypeAdapter(list[types.ContentBlock])


def tool(name: str, skill: Skill, catalog: Catalog) -> types.Tool:
    # A model reads the description and not the title, so a name that needed a stand-in goes in both.
    words = [skill.name if name != skill.name else "", skill.description]
    once = bool(skill.calls & catalog.at_most_once)
    return types.Tool(
        name=name,
        title=skill.name,
        description=": ".join(filter(None, words)) or skill.name,
        input_schema=_spelled_out(files.with_data_urls(skill.input_schema)),
        output_schema=skill.output_schema and _spelled_out(skill.output_schema),
        annotations=types.ToolAnnotations(destructive_hint=True, idempotent_hint=False) if once else None,
    )


def _spelled_out(schema: Object) -> Object:
    """JSON Schema lets a property be `true` or `false`; before 2026-07-28, MCP does not."""
    fields = schema.get("properties", {}).items()
    return schema | {
        "properties": {name: {} if it is True else {"not": {}} if it is False else it for name, it in fields}
    }


def result(document: Object, *, any_json: bool) -> types.CallToolResult:
    """Without `any_json`, only an object can be structured content."""
    task_id, value = document["task_id"], document["result"]
    facts = {"reach": {name: document[name] for name in ("task_id", "trace_id", "status", "error", "warnings")}}
    if document["status"] == Status.SUCCEEDED:
        structured = value if any_json or isinstance(value, dict) else None
        return types.CallToolResult(
            content=[*_content(value), *_links(value)], structured_content=structured, _meta=facts
        )
    if error := document["error"]:
        return _failure(f"{error['code']}: {error['message']} (task {task_id})", facts)
    if questions := document.get("questions"):
        facts["reach"]["questions"] = questions
        asked = " ".join(each["question"] for each in questions)
        how = f"Answer at POST /v1/tasks/{task_id}/answer; GET /v1/tasks/{task_id} will then have the result."
        return _failure(f"There is no result yet: task {task_id} asks: {asked}\n{how}", facts)
    why = "waits for a person's decision" if document["status"] == Status.NEED_HANDOVER else "outlasts this gateway"
    again = "Calling the tool again would start another, unless both calls have the same idempotency_key"
    advice = f"{again}; GET /v1/tasks/{task_id} will have the result."
    return _failure(f"There is no result yet: task {task_id} {why}, and will go on. {advice}", facts)


def _links(value: Any) -> list[types.ContentBlock]:
    return [
        types.ResourceLink(uri=each.url, name=each.name, mime_type=each.media_type, size=each.size)
        for each in files.links_in(value)
    ]


def refusal(error: ReachError) -> types.CallToolResult:
    return _failure(str(error), {"reach": error.written()})


def _failure(text: str, facts: Object) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True, _meta=facts)


def _content(value: Any) -> list[types.ContentBlock]:
    """An agent gives an image with `{"content": [MCP content blocks]}`, as a tool behind Reach does."""
    if isinstance(value, dict) and value.keys() - {"text"} == {"content"}:
        with suppress(ValidationError):
            if (blocks := _blocks.validate_python(value["content"])) and all(
                "type" in each for each in value["content"]
            ):
                return blocks
    return [types.TextContent(text=value if isinstance(value, str) else dumps(value))]
