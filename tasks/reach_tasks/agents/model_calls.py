"""One call to a model from inside an attempt: its checkpoint, its usage and its text. It knows no HTTP client."""

import base64
import hashlib
import json
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps
from reach_routing.model.checkpoints import Checkpoint
from reach_tasks.model_answers import ModelAnswer
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from reach_tasks.agents.agent import Context

_APIS = ("/chat/completions", "/messages", "/responses")
#: These change no answer, and frameworks put new ids in them on each run.
_LABELS = ("metadata", "prompt_cache_key", "safety_identifier", "user")
#: A checkpoint cannot be changed. One with this after its name says that its answer is to be asked afresh.
_REJECTED = " rejected"


def read_request(path: str, content: bytes) -> Object | None:
    """The body, if it asks for an answer in one of the three APIs."""
    with suppress(ValueError, RecursionError):
        if path.endswith(_APIS) and isinstance(body := json.loads(content), dict):
            is_asking = not body.get("background") if path.endswith("/responses") else "messages" in body
            return body if is_asking else None
    return None


class ModelCall:
    def __init__(self, context: "Context", path: str, body: Object, *, streams: bool) -> None:
        self._context, self._journal, self._streams = context, context._journal, streams
        asked = json.dumps([path, {key: body[key] for key in body.keys() - _LABELS}], sort_keys=True)
        self._use = self._journal.numbered("model:", hashlib.sha256(asked.encode()).hexdigest()[:24])
        self.name, self._entry = self._look_up()
        self.answer = ModelAnswer(body.get("model"))
        options = body.get("stream_options") or {}
        self._hides_usage = path.endswith("/completions") and body.get("stream") and not options.get("include_usage")
        #: What to send in place of the request's own body: a streamed chat has no usage unless that is asked for.
        self.new_body = body | {"stream_options": options | {"include_usage": True}} if self._hides_usage else None
        self._events: list[bytes] = []
        self._has_ended = False
        self._journal.under_way.add(self)

    def _look_up(self) -> tuple[str, Object | None]:
        name, tries = self._use, 1
        while (entry := self._journal.replay(name)) and self._journal.replay(name + _REJECTED):
            tries += 1
            name = f"{self._use} try {tries}"
        return name, entry

    def replay(self) -> tuple[bytes, bool] | None:
        """The body that an earlier attempt got, and whether it is a stream of events."""
        if not self._entry:
            return None
        self._context._last_answer, value = self.name, self._entry["value"]
        return zlib.decompress(base64.b64decode(value["body"])), value["is_stream"]

    def admit(self) -> float:
        """Before it is sent. Gives the seconds to wait for the agent's quota, or raises if a budget is spent."""
        return self._context._link.admit_request() / 1000

    def take_body(self, body: bytes) -> None:
        self.answer.read_body(body)
        self._end(body, is_stream=False)

    def take_event(self, name: str, data: str) -> bytes:
        """The event as the SDK should get it. Once `is_over`, call `end` before passing it on."""
        if (text := self.answer.read_event(data)) and self._streams:
            self._context._chunks.add(text, self)
        if self._hides_usage and _has_only_usage(data):  # its caller may read `choices[0]` of every chunk
            return b""
        lines = [f"event: {name}"] * (name != "message") + [f"data: {line}" for line in data.split("\n")]
        self._events.append("\n".join([*lines, "", ""]).encode())
        return self._events[-1]

    @property
    def is_over(self) -> bool:
        return self.answer.is_whole or self.answer.error is not None

    def end(self, *, is_broken: bool = False) -> None:
        """After a stream, or a request that got no answer. It may block, and is safe to repeat."""
        if (is_broken or self.answer.error) and not self._has_ended:
            self._context._chunks.take_back(self)
        self._end(b"".join(self._events), is_stream=True)

    def _end(self, body: bytes, *, is_stream: bool) -> None:
        has_ended, self._has_ended = self._has_ended, True
        if not has_ended:
            try:
                if not self._entry:
                    self._record(body, is_stream=is_stream)
            finally:
                self._journal.under_way.discard(self)

    def _record(self, body: bytes, *, is_stream: bool) -> None:
        if report := self.answer.report():  # first, since it has been paid for whether or not it is kept
            self._context._meter.add(report)
        if self.answer.is_whole:
            self._keep({"body": base64.b64encode(zlib.compress(body)).decode(), "is_stream": is_stream})
        else:
            self._journal.give_back(self._use)  # the SDK's next try is the same use

    def _keep(self, value: Object) -> None:
        try:
            entry = Checkpoint.model_construct(name=self.name, value=value, effects={}, replayed=[]).entry(settings())
        except ReachError:
            self._context.warn("a model's answer was too large to keep (REACH_MAX_PAYLOAD_BYTES); a retry asks again")
        else:
            self._context._link.keep(self.name, entry, self._journal.newly_replayed())
            self._context._last_answer = self.name


def _has_only_usage(data: str) -> bool:
    with suppress(ValueError, AttributeError):
        return '"usage"' in data and bool((chunk := json.loads(data)).get("usage")) and not chunk.get("choices")
    return False


def reject_last_answer(context: "Context", failure: Object) -> None:
    """After the tool has raised. That answer may be why, and a replay would then fail in the same way for ever."""
    if context._last_answer and failure["meta"]["reach"].get("code") not in ("throttled", "budget_exceeded"):
        with suppress(ReachError):
            entry = dumps({"value": True})
            context._link.keep(context._last_answer + _REJECTED, entry, context._journal.newly_replayed())
