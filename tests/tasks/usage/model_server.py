"""Answers as OpenAI's and Anthropic's APIs write them. Each uses 1,000 tokens in and 100 out."""

import json
import re
from functools import partial

from reach import submit_task
from reach.testing import Answer

PRICES = {"mine": {"input_usd": 0.5, "output_usd": 2}}
_JSON = {"Content-Type": "application/json"}


def spent(holder):
    used = holder.get("usage", holder)
    return used["input_tokens"], used["output_tokens"], used["cost_usd"]


def says(text, **how):
    return partial(chat, text=text, **how)


def run(*work, **options):
    """The task, and the text that its stream ends with."""
    chunks = []
    for event in submit_task.delay(*work, **options).stream(timeout=30):
        chunks = [] if event["type"] == "reset" else [*chunks, event["data"]] if event["type"] == "chunk" else chunks
    return event["task"], "".join(chunks)


def events(*each):
    def written(event):
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    return Answer(body="".join(map(written, each)).encode(), headers={"Content-Type": "text/event-stream"})


def words(text):
    return re.findall(r"\S+\s*", text)


def chat(call, text="", *, tool=None, finish="stop", cut=False):
    """`tool` is a call's id, name and arguments."""
    head = {"id": "c", "created": 0, "model": call["model"]}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    message = {"role": "assistant", "content": text or None}
    if tool:
        function = {"name": tool[1], "arguments": json.dumps(tool[2])}
        message["tool_calls"] = [{"index": 0, "id": tool[0], "type": "function", "function": function}]
        finish = "tool_calls"
    if not call.get("stream"):
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return Answer(body=head | {"object": "chat.completion", "choices": choices, "usage": usage}, headers=_JSON)
    head["object"] = "chat.completion.chunk"
    deltas = [message | {"content": ""}, *({"content": word} for word in words(text))]
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    if cut:
        return events(*chunks)
    chunks.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if call.get("stream_options", {}).get("include_usage"):
        chunks.append(head | {"choices": [], "usage": usage})
    return events(*chunks, "[DONE]")


def response(call, text="", *, tool=None):
    item = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
    if tool:
        item = {"type": "function_call", "id": tool[0], "call_id": tool[0], "name": tool[1]}
        item["arguments"] = json.dumps(tool[2])
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    body = {"id": "r", "object": "response", "created_at": 0, "model": call["model"], "status": "completed"}
    body |= {"output": [item], "usage": usage, "parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
    if not call.get("stream"):
        return Answer(body=body, headers=_JSON)
    deltas = [{"type": "response.output_text.delta", "delta": word} for word in words(text)]
    return events(*deltas, {"type": "response.completed", "response": body})


def message(call, text="", *, tool=None):
    """Anthropic's. 200 of its input tokens come from the cache."""
    block = {"type": "tool_use", "id": tool[0], "name": tool[1], "input": tool[2]} if tool else None
    usage = {"input_tokens": 800, "cache_read_input_tokens": 200, "output_tokens": 100}
    body = {"id": "m", "type": "message", "role": "assistant", "model": call["model"], "usage": usage}
    stop = {"stop_reason": "tool_use" if tool else "end_turn"}
    if not call.get("stream"):
        return Answer(body=body | stop | {"content": [block or {"type": "text", "text": text}]}, headers=_JSON)
    deltas = [{"type": "text_delta", "text": word} for word in words(text)]
    return events(
        {"type": "message_start", "message": body | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block or {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 100}},
        {"type": "message_stop"},
    )
