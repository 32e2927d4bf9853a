"""A model's answer, whole or event by event, in OpenAI's chat and responses APIs and in Anthropic's messages API."""

import json
from dataclasses import dataclass, field
from typing import Any

from reach_routing.common.payload import Object

#: OpenAI's two reasons for an unfinished chat answer, and those of servers that imitate it.
_UNFINISHED = "length content_filter max_tokens model_length error abort insufficient_system_resource".split()
_LAST_EVENTS = ("response.completed", "response.incomplete", "message_stop")


@dataclass
class ModelAnswer:
    """It takes any JSON, since servers differ in what they leave out."""

    #: The model that was asked for.
    model: str | None
    #: Its last event has come, and no error has.
    is_whole: bool = False
    error: str | None = None
    #: These two are for chat only.
    finish_reason: str = ""
    refusal: str = ""
    #: As the server wrote it.
    usage: Object = field(default_factory=dict)
    #: Of a response that runs in the background. It may be fetched many times, and is paid for once.
    background_id: str = ""
    _pieces: list[str] = field(default_factory=list)
    _response_model: str = ""

    @property
    def text(self) -> str:
        """A character that was sent in two halves is one again."""
        return "".join(self._pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    @property
    def final_text(self) -> str:
        """Without the reasoning that some models put first, with or without its opening tag."""
        text = self.text.strip()
        return text if text.startswith(("{", "[", '"', "```")) else text.split("</think>", 1)[-1].strip()

    @property
    def is_over(self) -> bool:
        return self.is_whole or self.error is not None

    @property
    def is_cut_off(self) -> bool:
        return self.finish_reason.lower() in _UNFINISHED

    def read_body(self, body: bytes) -> None:
        """An answer that was not streamed. Only chat's text is read."""
        said = _parsed(body)
        self._read_common(said)
        self._read_choice(said, "message")
        is_chat = isinstance(_at(said, "choices", 0, "message"), dict)
        is_response = _at(said, "object") == "response" and _at(said, "status") in (None, "completed", "incomplete")
        self.is_whole = not self.error and (is_chat or is_response or _at(said, "type") == "message")

    def read_event(self, data: str) -> str:
        """Gives the text that it adds."""
        event = _parsed(data)
        kind = _at(event, "type")
        for holder in (event, _at(event, "response"), _at(event, "message")):
            self._read_common(holder)
        if kind in ("error", "response.failed"):
            self.error = self.error or _text(_at(event, "message")) or kind
        self.is_whole = not self.error and (self.is_whole or data.strip() == "[DONE]" or kind in _LAST_EVENTS)
        if kind == "response.output_text.delta":
            return self._add(_at(event, "delta"))
        if kind == "content_block_delta":
            return self._add(_at(event, "delta", "text"))
        return self._read_choice(event, "delta")

    def report(self) -> Object | None:
        """For a `Meter`. None if the server has told of no usage."""
        usage = self.usage
        of_input = _first(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
        of_output = _first(usage, "completion_tokens_details", "output_tokens_details")
        counts = {
            "input_tokens": _first(usage, "prompt_tokens", "input_tokens"),
            "output_tokens": _first(usage, "completion_tokens", "output_tokens"),
            "cache_read_tokens": _at(of_input, "cached_tokens") or usage.get("cache_read_input_tokens"),
            "cache_write_tokens": _at(of_input, "cache_write_tokens") or usage.get("cache_creation_input_tokens"),
            "cache_write_1h_tokens": _at(usage, "cache_creation", "ephemeral_1h_input_tokens"),
            "input_audio_tokens": _at(of_input, "audio_tokens"),
            "output_audio_tokens": _at(of_output, "audio_tokens"),
            "input_image_tokens": _at(of_input, "image_tokens"),
            "audio_seconds": usage.get("seconds"),
            "input_characters": usage.get("input_characters"),
            "web_searches": _at(usage, "server_tool_use", "web_search_requests"),
        }
        if not (of_input or "prompt_tokens" in usage):  # Anthropic counts the cache apart from the input
            counts["input_tokens"] = _sum(counts, "input_tokens", "cache_read_tokens", "cache_write_tokens")
        # Some servers give only a total, and some leave a model's reasoning out of its output.
        if (rest := _sum(usage, "total_tokens") - _sum(counts, "input_tokens", "output_tokens")) > 0:
            side = "output_tokens" if counts["input_tokens"] else "input_tokens"
            counts[side] = _sum(counts, side) + rest
        if not any(counts.values()):
            return None
        once = {"sender": self.background_id, "number": 1} if self.background_id else {}
        return counts | once | {"model": self.model or self._response_model, "response_model": self._response_model}

    def _read_common(self, holder: object) -> None:
        self._response_model = _text(_at(holder, "model")) or self._response_model
        if _at(holder, "background") is True:
            self.background_id = _text(_at(holder, "id"))
        if isinstance(usage := _at(holder, "usage"), dict):  # a later count includes the earlier ones
            self.usage |= {name: count for name, count in usage.items() if count is not None}
        if error := _at(holder, "error"):
            self.error = _text(_at(error, "message")) or str(error)

    def _read_choice(self, said: object, part: str) -> str:
        choice = _at(said, "choices", 0)
        if _at(choice, "index"):
            return ""
        self.finish_reason = _text(_at(choice, "finish_reason")) or self.finish_reason
        self.refusal += _text(_at(choice, part, "refusal"))
        content = _at(choice, part, "content")
        if isinstance(content, list):
            content = "".join(_text(_at(each, "text")) for each in content if _at(each, "type") in ("text", None))
        return self._add(content)

    def _add(self, piece: object) -> str:
        self._pieces.append(_text(piece))
        return self._pieces[-1]


def has_only_usage(data: str) -> bool:
    """Whether this event is the one that `include_usage` adds to a chat's stream."""
    return '"usage"' in data and bool(_at(event := _parsed(data), "usage")) and not _at(event, "choices")


def _first(usage: Object, *names: str) -> Any:
    return next((usage[name] for name in names if name in usage), None)


def _sum(counts: Object, *names: str) -> int:
    return sum(count for name in names if isinstance(count := counts.get(name), int))


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _at(value: Any, *path: str | int) -> Any:
    for key in path:
        try:
            value = None if isinstance(value, str) else value[key]
        except (LookupError, TypeError):
            return None
    return value


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
