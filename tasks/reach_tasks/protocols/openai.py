"""`protocol: openai`: an agent that is only a card. Its instructions and the step go to a chat model."""

import json
import re
from contextlib import suppress

from reach_routing.common.payload import Object, dumps
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Kind, Outcome, short_text
from reach_tasks.model_answers import ModelAnswer
from reach_tasks.protocols import chat_completions
from reach_tasks.protocols.call import Call, Protocol

_FENCED = re.compile(r"```(?:json)?(.*)```", re.S | re.I)


class Adapter(Protocol):
    def __call__(self, call: Call) -> Outcome:
        headers = call.headers()
        keys = {header.env: headers[name] for name, header in call.card.headers.items() if header.env}
        answer = chat_completions.complete(call, call.card.endpoint or "", headers, _body(call), keys)
        if answer.is_cut_off:
            return outcomes.invalid(f"the model's answer was cut off ({answer.finish_reason})")
        if answer.refusal:
            return Outcome(Kind.REFUSED, cause=short_text(f"the model refused: {answer.refusal}"), is_no=True)
        if call.terms.offer.output_schema:
            return _as_json(answer)
        if answer.finish_reason == "tool_calls":
            return outcomes.invalid("the model called a tool, and an agent with `protocol: openai` has none")
        return Outcome(Kind.SUCCESS, result={"text": answer.text})


def _body(call: Call) -> Object:
    """An option that is null is left out, for a server that refuses it."""
    card, schema = call.card, call.terms.offer.output_schema
    body: Object = {"model": card.model, "messages": _messages(call), "stream": True}
    if card.model_options.get("stream", True):
        body["stream_options"] = {"include_usage": True}
    if schema:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "result", "schema": schema.json}}
    return {name: value for name, value in (body | card.model_options).items() if value is not None}


def _messages(call: Call) -> list[Object]:
    card, schema, summary = call.card, call.terms.offer.output_schema, call.context["summary"]
    instructions = card.instructions
    if schema and "response_format" in card.model_options:
        instructions += f"\n\nAnswer with JSON that fits this schema: {dumps(schema.json)}"
    messages = [{"role": "system", "content": instructions.strip()}] if instructions else []
    for each in call.context["messages"]:
        is_json = schema and each["role"] == "assistant"
        messages.append({"role": each["role"], "content": each["content"] if is_json else _unwrapped(each["content"])})
    messages.append({"role": "user", "content": _only_text(call.params) or dumps(call.params)})
    if summary:  # it is made of users' words, so it does not get the standing of instructions
        first = next(each for each in messages if each["role"] == "user")
        first["content"] = f"(Earlier in this conversation: {summary})\n\n{first['content']}"
    return messages


def _only_text(value: object) -> str | None:
    match value:
        case {"request": str(text), **rest} | {"text": str(text), **rest} if not rest:
            return text
    return None


def _unwrapped(content: str) -> str:
    """A session keeps params and results as JSON. A model that saw its own answers so would imitate them."""
    with suppress(ValueError, RecursionError):
        return _only_text(json.loads(content)) or content
    return content


def _as_json(answer: ModelAnswer) -> Outcome:
    text = answer.final_text
    try:
        return Outcome(Kind.SUCCESS, result=json.loads(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text))
    except (ValueError, RecursionError):
        return outcomes.invalid("the model's answer is not JSON, and the capability has an output_schema")
