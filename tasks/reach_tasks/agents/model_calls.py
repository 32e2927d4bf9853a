"""One call to a model from inside an attempt: its usage, its text and its checkpoint. It knows no HTTP client."""

import base64
import hashlib
import json
import re
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps
from reach_routing.model.checkpoints import Checkpoint
from reach_tasks.model_answers import ModelAnswer, has_only_usage
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from reach_tasks.agents.agent import Context

_FREE = ("/count_tokens", "/input_tokens", "/moderations")
_ONE_RESPONSE = re.compile(r"/responses/[^/]+$")
#: Request fields left out of a checkpoint's name: they affect no answer, and frameworks change them on each run.
_LABELS = ("metadata", "prompt_cache_key", "safety_identifier", "user")
#: Checkpoints are immutable, so an answer is discarded by storing a second one, whose name has this suffix.
_REJECTED = " rejected"


def model_call(context: "Context", method: str, path: str, body: Object, *, streams: bool) -> "ModelCall | None":
    """None for a request that costs nothing."""
    if method == "GET" and _ONE_RESPONSE.search(path):
        return _Poll(context, path, body)
    if method != "POST" or path.endswith(_FREE):
        return None
    is_chat = path.endswith(("/chat/completions", "/messages")) and "messages" in body
    if is_chat or (path.endswith("/responses") and body and not body.get("background")):
        return CheckpointedCall(context, path, body, streams=streams)
    return ModelCall(context, path, body) if body.keys() & {"model", "messages"} else None


class ModelCall:
    """Any paid call, such as one for embeddings. It is admitted under budgets and quotas, and its usage is reported."""

    def __init__(self, context: "Context", path: str, body: Object) -> None:
        self._context, self._has_ended = context, False
        self.answer = ModelAnswer(body.get("model"))
        self._spoken = body.get("input") if path.endswith("/audio/speech") else None
        options = body.get("stream_options") or {}
        self._hides_usage = path.endswith("/completions") and body.get("stream") and not options.get("include_usage")
        #: What to send in place of the request's own body: a streamed chat has no usage unless that is asked for.
        self.new_body = body | {"stream_options": options | {"include_usage": True}} if self._hides_usage else None

    def replay(self) -> tuple[bytes, bool] | None:
        """The body that an earlier attempt got, and whether it is a stream of events."""
        return None

    def admit(self) -> float:
        """Call before sending. Gives the seconds to wait for the agent's quota, or raises if a budget is spent."""
        return self._context._link.admit_request() / 1000

    def take_body(self, body: bytes) -> None:
        """A success that is not a stream of events. `body` is empty for audio and other media."""
        self.answer.read_body(body)
        if isinstance(self._spoken, str):
            self.answer.usage["input_characters"] = len(self._spoken)
        self.end()

    def take_event(self, name: str, data: str) -> bytes:
        """The event as the SDK should get it. Once the answer `is_over`, call `end` before passing it on."""
        self._take_text(self.answer.read_event(data))
        if self._hides_usage and has_only_usage(data):  # its caller may read `choices[0]` of every chunk
            return b""
        lines = [f"event: {name}"] * (name != "message") + [f"data: {line}" for line in data.split("\n")]
        return "\n".join([*lines, "", ""]).encode()

    def end(self, *, is_broken: bool = False) -> None:
        """Records the call, however it ended. It may block, and is safe to repeat."""
        has_ended, self._has_ended = self._has_ended, True
        if not has_ended:
            self._record(is_broken)

    def _take_text(self, text: str) -> None:
        pass

    def _record(self, is_broken: bool) -> None:
        if report := self.answer.report():
            self._context._meter.add(report)


class _Poll(ModelCall):
    """A response that runs in the background tells its usage only when it is fetched."""

    def admit(self) -> float:
        return 0

    def _record(self, is_broken: bool) -> None:
        if self.answer.background_id:
            super()._record(is_broken)


class CheckpointedCall(ModelCall):
    """A call to OpenAI's chat or responses API, or to Anthropic's messages API. Its whole answer is a checkpoint."""

    def __init__(self, context: "Context", path: str, body: Object, *, streams: bool) -> None:
        super().__init__(context, path, body)
        self._journal, self._streams = context._journal, streams
        asked = json.dumps([path, {key: body[key] for key in body.keys() - _LABELS}], sort_keys=True)
        self._use = self._journal.numbered("model:", hashlib.sha256(asked.encode()).hexdigest()[:24])
        self._name, tries = self._use, 1
        while (entry := self._journal.replay(self._name)) and self._journal.replay(self._name + _REJECTED):
            tries += 1
            self._name = f"{self._use} try {tries}"
        self._entry, self._body, self._is_stream = entry, bytearray(), True
        self._journal.under_way.add(self)

    def replay(self) -> tuple[bytes, bool] | None:
        if not self._entry:
            return None
        self._context._last_answer, value = self._name, self._entry["value"]
        return zlib.decompress(base64.b64decode(value["body"])), value["is_stream"]

    def take_body(self, body: bytes) -> None:
        self._body, self._is_stream = bytearray(body), False
        super().take_body(body)

    def take_event(self, name: str, data: str) -> bytes:
        self._body += (event := super().take_event(name, data))
        return event

    def _take_text(self, text: str) -> None:
        if text and self._streams:
            self._context._chunks.add(text, self)

    def _record(self, is_broken: bool) -> None:
        try:
            if self._is_stream and (is_broken or self.answer.error):
                self._context._chunks.take_back(self)
            if not self._entry:
                super()._record(is_broken)  # first, since it has been paid for whether or not it is kept
                self._keep()
        finally:
            self._journal.under_way.discard(self)

    def _keep(self) -> None:
        if not self.answer.is_whole:
            self._journal.give_back(self._use)  # the SDK's next try is the same use
            return
        value = {"body": base64.b64encode(zlib.compress(self._body)).decode(), "is_stream": self._is_stream}
        try:
            entry = Checkpoint.model_construct(name=self._name, value=value, effects={}, replayed=[]).entry(settings())
        except ReachError:
            self._context.warn("a model's answer was too large to keep (REACH_MAX_PAYLOAD_BYTES); a retry asks again")
        else:
            self._context._link.store_checkpoint(self._name, entry, self._journal.newly_replayed())
            self._context._last_answer = self._name


def reject_last_answer(context: "Context", failure: Object) -> None:
    """Discards the model's last answer after the tool has raised. If it was the cause, every replay would fail."""
    if context._last_answer and failure["meta"]["reach"].get("code") not in ("throttled", "budget_exceeded"):
        with suppress(ReachError):
            entry = dumps({"value": True})
            context._link.store_checkpoint(context._last_answer + _REJECTED, entry, context._journal.newly_replayed())
