"""An MCP tool's `structuredContent` and content blocks, as one result."""

import json
from typing import Any

from reach_routing.common.payload import Object


def text_of(blocks: list[Object]) -> str:
    return "\n".join(block["text"] for block in blocks if is_text(block))


def is_text(block: Object) -> bool:
    return block.get("type") == "text" and isinstance(block.get("text"), str)


def joined(structured: Any, blocks: list[Object]) -> Any:
    others = [block for block in blocks if not is_text(block)]
    if structured is None:
        return {"text": text_of(blocks)} | ({"content": blocks} if others else {})
    own = structured.get("content") if isinstance(structured, dict) else None
    if all(isinstance(own, list) and block in own for block in others):
        return structured
    content = {"content": [block for block in blocks if not _repeats(block, structured)]}
    has_room = isinstance(structured, dict) and "content" not in structured
    return (structured if has_room else {"structuredContent": structured}) | content


def structured_part(result: Any) -> Any:
    """What a tool's output schema describes, of a result that blocks were `joined` to."""
    if not (isinstance(result, dict) and isinstance(result.get("content"), list)):
        return result
    rest = {key: value for key, value in result.items() if key != "content"}
    return rest["structuredContent"] if rest.keys() == {"structuredContent"} else rest


def _repeats(block: Object, structured: Any) -> bool:
    try:
        return is_text(block) and json.loads(block["text"]) == structured
    except (ValueError, RecursionError):
        return False
