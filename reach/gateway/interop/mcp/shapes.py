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
from reach_routing.model.schemas import Schema, spelled_out
from reach_routing.model.steps import Status
from reach_routing.model.tool_results import structured_part

_blocks = TypeAdapter(list[types.ContentBlock])


def tool(name: str, skill: Skill, catalog: Catalog) -> types.Tool:
    # A model reads the description and not the title, so a name that needed a stand-in goes in both.
    words = [skill.name if name != skill.name.replace(".", "_") else "", skill.description]
    once = bool(skill.calls & catalog.at_most_once)
    return types.Tool(
        name=name,
        title=skill.name,
        description=": ".join(filter(None, words)) or skill.name,
        input_schema=spelled_out({"properties": {}} | files.with_data_urls(skill.input_schema)),
        output_schema=skill.output_schema and spelled_out(skill.output_schema),
        annotations=types.ToolAnnotations(destructive_hint=True, idempotent_hint=False) if once else None,
    )


def result(document: Object, skill: Skill, *, any_json: bool) -> types.CallToolResult:
    """Without `any_json`, only an object can be structured content."""
    task_id, value = document["task_id"], document["result"]
    facts = {"reach": {name: document[name] for name in ("task_id", "trace_id", "status", "error", "warnings")}}
    if document["status"] == Status.SUCCEEDED:
        structured = _as_promised(value, skill.output_schema) if any_json or isinstance(value, dict) else None
        text = dumps(value)
        content = [*_content(value, text), *_links(value, text)]
        return types.CallToolResult(content=content, structured_content=structured, _meta=facts)
    if error := document["error"]:
        return _failure(f"{error['code']}: {error['message']} (task {task_id})", facts)
    if questions := document.get("questions"):
        facts["reach"]["questions"] = questions
        asked = " ".join(each["question"] for each in questions)
        how = f"Answer at POST /v1/tasks/{task_id}/answer; GET /v1/tasks/{task_id} will then have the result."
        return _failure(f"There is no result yet: task {task_id} asks: {asked}\n{how}", facts)
    needs_person = document["status"] == Status.NEED_HANDOVER or "nested_handovers" in document
    why = "waits for a person's decision" if needs_person else "outlasts this gateway"
    again = "Calling the tool again would start another, unless both calls have the same idempotency_key"
    advice = f"{again}; GET /v1/tasks/{task_id} will have the result."
    return _failure(f"There is no result yet: task {task_id} {why}, and will go on. {advice}", facts)


def _links(value: Any, text: str) -> list[types.ContentBlock]:
    return [
        types.ResourceLink(uri=each.url, name=each.name, mime_type=each.media_type, size=each.size)
        for each in files.links_in(value, text)
    ]


def _as_promised(value: Any, schema: Object | None) -> Any:
    """A client refuses a result that breaks the schema, as the blocks beside an MCP tool's own may."""
    part = structured_part(value)
    return part if part is not value and schema and Schema(schema, closed=False).objection(value, "") else value


def refusal(error: ReachError) -> types.CallToolResult:
    return _failure(str(error), {"reach": error.written()})


def _failure(text: str, facts: Object) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True, _meta=facts)


def _content(value: Any, text: str) -> list[types.ContentBlock]:
    """An agent gives an image with `{"content": [MCP content blocks]}`, as a tool behind Reach does."""
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        with suppress(ValidationError):
            if (blocks := _blocks.validate_python(value["content"])) and all(
                "type" in each for each in value["content"]
            ):
                if value.keys() - {"text"} == {"content"}:
                    return blocks
                if any(block.type != "text" for block in blocks):
                    return [types.TextContent(text=dumps(structured_part(value))), *blocks]
    return [types.TextContent(text=value if isinstance(value, str) else text)]
