"""One tool, run in a test's own process through all its suspensions, with no Redis."""

import asyncio
import json
import threading
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Coroutine, Iterable, Mapping
from functools import cache
from typing import Any

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps, encode
from reach_routing.common.typed_values import as_plain
from reach_routing.fleet.access import Caller
from reach_routing.model import outcomes
from reach_routing.model.cards import Card
from reach_routing.model.envelope import Event
from reach_routing.model.schemas import answer_schema
from reach_routing.model.waits import MOST_CHECKPOINTS, MOST_WAITS, too_many_checkpoints
from reach_tasks.agents.agent import Agent
from reach_tasks.agents.toolbox import Toolbox
from reach_tasks.settings import settings


def run_tool(
    instance: Agent,
    capability: str,
    params: Object | None = None,
    *,
    answers: Iterable[Any] = (),
    signals: Mapping[str, Iterable[Any]] | None = None,
    calls: Mapping[str, Any] | None = None,
    published: list[tuple[str, Object]] | None = None,
    warnings: list[str] | None = None,
) -> Any:
    """The tool's result. Raises `ReachError` if it fails.

    Its questions get `answers` in turn, and its waits the `signals` of their names. When those run out, a wait with
    a timeout times out. `calls` has the result, or the exception, of each capability that it calls or forwards to.
    Each event's name and payload is added to `published`, and each warning to `warnings`.
    """
    toolbox, task_id = Toolbox(type(instance)), str(uuid.uuid4())
    link, script = _ScriptedLink(toolbox.card, calls or {}, published, warnings), _Script(answers, signals or {})
    context: Object = {"session_id": None, "messages": [], "summary": "", "state": {}, "upstream": {}, "metadata": {}}
    request = {"task_id": task_id, "step_id": "main", "trace_id": uuid.uuid4().hex, "idempotency_key": task_id}
    request |= {"intent": (capability := capability.lower())}
    waits: Object = {}
    for attempt in range(1, MOST_WAITS + 2):
        kept = {"context": context, "params": params or {}, "checkpoints": link.checkpoints, "waits": waits}
        reply = toolbox.run(instance, request | _copy(kept, "request") | {"attempt": attempt}, link, _wait)
        if reply["status"] == "success":
            return _copy(reply["result"], "result")
        if reply["status"] == "forward":
            return link.result_of(reply["capability"], reply["params"], {})
        if reply["status"] != "suspend":
            failure = outcomes.of_reply(reply)
            raise ReachError(failure.code, failure.cause)
        if any(each.name == capability and each.at_most_once for each in toolbox.card.capabilities):
            raise ReachError("outcome_unknown", f"{capability} is at_most_once, and tried to suspend")
        waits[reply["wait"]["id"]] = script.end_of(reply["wait"])
    raise ReachError("too_large", f"a step waits at most {MOST_WAITS:,} times")


def _wait(pending: Coroutine[Any, Any, Any]) -> Any:
    return asyncio.run_coroutine_threadsafe(pending, _tools_loop()).result()


@cache
def _tools_loop() -> asyncio.AbstractEventLoop:
    """One for every run, so that an instance's async clients keep working, and on a thread, for an async test."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _copy(value: Any, name: str) -> Any:
    return json.loads(encode(as_plain(value), name, settings(), limit="max_gather_bytes"))


class _Script:
    def __init__(self, answers: Iterable[Any], signals: Mapping[str, Iterable[Any]]) -> None:
        self._answers, self._signals = deque(answers), {name: deque(each) for name, each in signals.items()}

    def end_of(self, wait: Object) -> Object:
        if "sleep_ms" in wait:
            return {"value": None}
        if given := self._signals.get(wait["signal"]) if "signal" in wait else self._answers:
            value = _copy(given.popleft(), "answer")
            if objection := answer_schema(wait.get("schema") or {}).objection(value, "answer"):
                raise ReachError("invalid_params", objection)
            return {"value": value}
        if "timeout_ms" in wait:
            return {"timed_out": True}
        lack = f"signals[{wait['signal']!r}]" if "signal" in wait else f"answers, for {dumps(wait['question'])}"
        raise AssertionError(f"the tool would wait for ever: it needs one more in {lack}")


class _ScriptedLink:
    def __init__(
        self,
        card: Card,
        calls: Mapping[str, Any],
        published: list[tuple[str, Object]] | None,
        warnings: list[str] | None,
    ) -> None:
        self._caller, self._calls = Caller.of_agent(card), {name.lower(): each for name, each in calls.items()}
        self.checkpoints: Object = {}
        self._published = [] if published is None else published
        self._warnings = [] if warnings is None else warnings
        self._event_keys: set[str | None] = set()

    def result_of(self, capability: str | None, params: Object, options: Object) -> Any:
        _copy(params, "params")
        self._caller.check_calls([capability.lower()] if capability else [])
        if (name := str(capability or options.get("workflow") or "steps").lower()) not in self._calls:
            raise ReachError("capability_not_found", f"the tool calls {name}; give run_tool its result in `calls`")
        if isinstance(result := self._calls[name], BaseException):
            raise result
        return _copy(result, "result")

    async def call(self, capability: str | None, params: Object, options: Object) -> Any:
        return self.result_of(capability, params, options)

    async def call_streaming(self, capability: str | None, params: Object, options: Object) -> AsyncGenerator[Object]:
        yield {"type": "end", "task": {"error": None, "result": self.result_of(capability, params, options)}}

    async def blocking_call(self) -> None:
        """Its calls never wait."""

    def rejoin(self, keys: list[str]) -> None:
        """No call is held as a repeat."""

    def store_checkpoint(self, name: str, entry: str, replayed: list[str]) -> None:
        if len(self.checkpoints) >= MOST_CHECKPOINTS:
            raise too_many_checkpoints()
        self.checkpoints[name] = json.loads(entry)

    def progress(self, text: str) -> None:
        """It has no trace."""

    def publish(self, event: Event) -> None:
        if event.key not in self._event_keys:
            self._event_keys.add(event.key)
            self._published.append((event.name, event.payload))

    def usage(self, reports: list[Object]) -> None:
        """Nothing is charged."""

    def admit_request(self) -> int:
        return 0

    def warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.append(text)

    def stream(self, chunk: str | None) -> None:
        """It has no readers."""
