"""One use of a checkpoint: replay what it holds, or run its function and store the value and the effects."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, with_whole_characters
from reach_routing.common.typed_values import Codec, codec_of
from reach_routing.model.checkpoints import MOST_REJOINED, Checkpoint
from reach_tasks import event_loop
from reach_tasks.agents.hints import Hints
from reach_tasks.agents.journal import Suspended
from reach_tasks.agents.recordings import Recording
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from reach_tasks.agents.agent import Context


class CheckpointUse:
    def __init__(self, context: "Context", name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ReachError("invalid_params", f"checkpoint {name} needs a function, and then its arguments")
        self._context, self._journal, self._function = context, context._journal, function
        self._name, self._codec = self._journal.numbered("", str(name)), _codec_of(function)

    def run(self, args: tuple[Any, ...], kwargs: Object) -> Any:
        if entry := self._journal.replay(self._name):
            return self._replayed(entry)
        before = _reprs(self._context.state)
        with self._journal.recording(self._name) as recording:
            if inspect.iscoroutine(value := self._function(*args, **kwargs)):
                value.close()
                raise ReachError("invalid_params", f"checkpoint {self._name} is async: await ctx.checkpoint_async(…)")
            if self._journal.suspension:  # its function may have caught that, on any thread
                raise Suspended
            text = self._entry(value, recording, before)
            self._keep(text)
        return self._rebuilt(json.loads(text)["value"])

    async def run_async(self, args: tuple[Any, ...], kwargs: Object) -> Any:
        if entry := self._journal.replay(self._name):
            return self._replayed(entry)
        before = _reprs(self._context.state)
        with self._journal.recording(self._name) as recording:
            if inspect.isawaitable(value := self._function(*args, **kwargs)):
                value = await value
            if recording.is_cut_short:
                raise Suspended
            text = self._entry(value, recording, before)
            await event_loop.run(self._keep, text)
        return self._rebuilt(json.loads(text)["value"])

    def _keep(self, entry: str) -> None:
        self._context._send_queue.flush()  # a replay would not publish its events again
        self._context._link.store_checkpoint(self._name, entry, self._journal.newly_replayed())

    def _entry(self, value: Any, recording: Recording, before: dict[str, str]) -> str:
        state = self._context.state.copy()
        effects = {
            "state": {key: new for key, new in state.items() if before.get(key) != repr(new)},
            "removed": [key for key in before if key not in state],
            "private": self._context.private,
            "chunks": [chunk.text for chunk in recording.chunks if not chunk.is_taken_back],
            "calls": recording.calls,
            "has_inner": recording.has_inner,
        }
        effects = {name: each for name, each in effects.items() if each}
        effects = with_whole_characters(effects) or effects
        checkpoint = Checkpoint.model_construct(
            name=self._name, value=self._as_json(value), effects=effects, replayed=[]
        )
        return checkpoint.entry(settings(), "invalid_result")

    def _as_json(self, value: Any) -> Any:
        value = with_whole_characters(value) or value
        try:
            if self._codec:
                return self._codec.write(value, round_trip=True)
            return to_jsonable_python(value)
        except ValueError as error:
            raise ReachError("invalid_result", f"checkpoint {self._name} is not JSON: {error}") from None

    def _replayed(self, entry: Object) -> Any:
        context, effects = self._context, entry.get("effects", {})
        for key, new in effects.get("state", {}).items():
            _set_in_place(context.state, key, new)
        for key in effects.get("removed", ()):
            context.state.pop(key, None)
        context.private = context.private or effects.get("private", False)
        for text in effects.get("chunks", ()):
            context.stream(json.loads(text))
        self._journal.note_calls(calls := effects.get("calls", []))
        for first in range(0, len(calls), MOST_REJOINED):  # or this attempt's next payment would look like a repeat
            context._send_queue.add(partial(context._link.rejoin, calls[first : first + MOST_REJOINED]))
        return self._rebuilt(entry["value"])

    def _rebuilt(self, value: Any) -> Any:
        """Converts a stored value to the function's return type. One that does not fit stays plain JSON."""
        with suppress(ValidationError):
            return self._codec.read(value) if self._codec else value
        return value


def _reprs(state: Object) -> dict[str, str]:
    return {key: repr(value) for key, value in state.copy().items()}


def _set_in_place(state: Object, key: str, new: Any) -> None:
    """Change a list or a dict in place, since the tool may hold a reference to it."""
    old = state.get(key)
    if isinstance(old, list) and isinstance(new, list):
        old[:] = new
    elif isinstance(old, dict) and isinstance(new, dict):
        old.clear()
        old.update(new)
    else:
        state[key] = new


def _codec_of(function: Callable[..., Any]) -> Codec | None:
    """The codec for the function's return hint, or None if it has no hint that pydantic can use."""
    while isinstance(function, partial):
        function = function.func
    with suppress(Exception):  # resolving a hint runs any code
        if inspect.isclass(function):
            return codec_of(function)
        function = function if inspect.isroutine(function) else type(function).__call__
        function = inspect.unwrap(getattr(function, "__func__", function))
        if function.__annotations__.get("return", Any) is not Any:
            return Hints(function).result_codec()
    return None
