"""An agent class as Reach sees it: its card, and a way to run its tools."""

import asyncio
import hashlib
import inspect
import sys
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, ValidationError

from reach_routing.common.errors import Mistake, ReachError, spell, suggest
from reach_routing.common.payload import Object, dumps, encode, with_whole_characters
from reach_routing.common.typed_values import encode_typed
from reach_routing.model.cards import MODEL_FIELDS, Card
from reach_routing.model.outcomes import HALF_A_CHARACTER, Kind
from reach_tasks.agents import recordings
from reach_tasks.agents.agent import TOOL, Agent, Context, Forward, running_context
from reach_tasks.agents.failures import failure, raised
from reach_tasks.agents.journal import Suspended
from reach_tasks.agents.link import Link
from reach_tasks.agents.model_calls import reject_last_answer
from reach_tasks.agents.signatures import Signature
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import frames

#: The similarity at which an attribute counts as a misspelt card field: `timeout_s` does, and `timeout` does not.
_NEAR_MISS = 0.84

Wait = Callable[[Coroutine[Any, Any, Any]], Any]
"""Runs an async tool to its end, on the loop that its instance lives on."""


def load(target: str) -> "Toolbox":
    """`module:Class`, or `path/to/file.py:Class`, from the current folder."""
    where, _, name = target.rpartition(":")
    if not where or not name:
        raise ReachError("invalid_agent", f"{target!r} should be module:AgentClass; for a remote agent use --agent ID")
    folder, module_name = (Path(where).parent, Path(where).stem) if where.endswith(".py") else (Path(), where)
    sys.path.insert(0, str(folder.resolve()))
    try:
        module = import_module(module_name)
    except Exception as error:
        place = "" if isinstance(error, SyntaxError | ModuleNotFoundError) else f" ({frames(error)['frames'][-1]})"
        raise ReachError("invalid_agent", f"cannot import {where}: {type(error).__name__}: {error}{place}") from None
    agents = {
        key: each
        for key, each in vars(module).items()
        if isinstance(each, type) and issubclass(each, Agent) and each is not Agent
    }
    if name not in agents:
        raise ReachError("invalid_agent", f"{where} has no subclass of reach.Agent named {name}{suggest(name, agents)}")
    return Toolbox(agents[name])


class Toolbox:
    def __init__(self, agent_class: type[Agent]) -> None:
        self.agent_class, title = agent_class, agent_class.__name__
        tools = []
        for attribute, function in inspect.getmembers(agent_class, lambda member: hasattr(member, TOOL)):
            has_self = inspect.isfunction(inspect.getattr_static(agent_class, attribute))
            try:
                tools.append(Signature(attribute, function, has_self))
            except (PydanticUserError, NameError) as error:
                cause = str(error).partition("\n")[0].partition(". Set ")[0]
                raise ReachError(
                    "invalid_agent", f"{title}.{attribute} has a type hint that JSON cannot express: {cause}"
                ) from None
        if not tools or not getattr(agent_class, "name", None):
            raise ReachError("invalid_agent", f"{title} needs a `name`, and at least one method marked with @tool")
        own = (Card.model_fields.keys() | Card.synonyms) - {"agent_id", "name", "protocol", "endpoint", "capabilities"}
        own -= set(MODEL_FIELDS)  # many a class has a `model` or `instructions` of its own
        _check_attributes(agent_class, own)
        given = {name: getattr(agent_class, name) for name in sorted(own) if hasattr(agent_class, name)}
        fields = {name: value for name, value in given.items() if not callable(value)}
        fields |= {"agent_id": agent_class.name, "protocol": "python"}
        try:
            self.card = Card.read(fields | {"capabilities": [tool.capability for tool in tools]})
        except Mistake as mistake:
            if mistake.path[0] == "capabilities":
                raise ReachError(
                    "invalid_agent",
                    f"{title}.{tools[int(mistake.path[1])].attribute}: {Mistake(mistake.path[2:], mistake.cause)}",
                ) from None
            raise ReachError("invalid_agent", f"{title}.{mistake}".replace(".agent_id", ".name")) from None
        self._tools = {capability.name: tool for capability, tool in zip(self.card.capabilities, tools, strict=True)}
        self.takes_context = any(tool.context_name for tool in tools)
        code = _code_of(agent_class)
        #: `version` is what steps show. `digest` tells two versions of the class apart.
        self.version, self.digest = (
            self.card.version or _short_hash(code),
            _short_hash(code + dumps(self.card.written())),
        )

    def instantiate(self) -> Agent:
        try:
            return self.agent_class()
        except Exception as error:
            cause = f"{type(error).__name__}: {error} ({frames(error)['frames'][-1]})"
            raise ReachError("invalid_agent", f"{self.agent_class.__name__}() raised {cause}") from None

    def is_async(self, request: Object) -> bool:
        tool = self._tools.get(_tool_name(request))
        return tool is not None and tool.is_async

    def run(self, agent: Agent, request: Object, link: Link, wait: Wait) -> Object:
        """Runs the requested tool, and returns the reply that an HTTP agent would give."""
        name = _tool_name(request)
        if (tool := self._tools.get(name)) is None:
            cause = f"version {self.version} of {self.card.agent_id} has no tool {name}"
            return failure("failed_retryable", cause, kind=Kind.UNSERVED, code="agent_unavailable")
        try:
            arguments = tool.arguments(request["params"])
        except ValidationError as invalid:
            error = invalid.errors()[0]
            return failure(
                "failed_final",
                f"{spell(['params', *error['loc']])}: {error['msg']}",
                code="invalid_params",
                kind=Kind.REFUSED,
            )
        except (Exception, SystemExit) as error:  # from a validator of the user's
            return raised(error, request, midway=False)
        context = Context(request, link)
        token = running_context.set(context)
        try:
            with recordings.pinned(None):
                result = tool.call(agent, arguments, context)
                if inspect.isawaitable(result):
                    result = wait(_awaited(result, context))
            context._send_queue.flush()
            reply = _suspension(context) or _success(tool, result, context, request["context"]["state"])
        except BaseException as error:
            is_the_tools = isinstance(error, Exception | asyncio.CancelledError | SystemExit | Suspended)
            if not (is_the_tools or _suspension(context)):
                raise
            reply = _suspension(context) or raised(error, request, midway=True)
            with suppress(ReachError):  # the tool's own failure says more
                context._send_queue.flush()
            if not (_suspension(context) or isinstance(error, asyncio.CancelledError)):
                reject_last_answer(context, reply)
        finally:
            running_context.reset(token)
        return reply | {"usage": context._meter.unsent} if context._meter.unsent else reply


def _suspension(context: Context) -> Object | None:
    """The reply of a tool that came to a wait, even if it caught the `Suspended`."""
    wait = context._journal.suspension
    return {"status": "suspend", "wait": wait} if wait else None


def _tool_name(request: Object) -> str:
    name: str = request.get("stand_in") or request["intent"]
    return name


async def _awaited(pending: Awaitable[Any], context: Context) -> Any:
    try:
        return await pending
    except SystemExit as error:  # it would stop the loop, and with it every other tool
        raise RuntimeError(f"the tool called sys.exit({error.code!r})") from None
    finally:
        await context._journal.let_checkpoints_finish()


def _success(tool: Signature, result: Any, context: Context, state_before: Object) -> Object:
    after = dict.fromkeys(state_before) | context.state  # a key that the tool deleted becomes null
    # By repr, since True == 1.
    state = {key: new for key, new in after.items() if key not in state_before or repr(state_before[key]) != repr(new)}
    reply, field = {"status": "success"}, "result"
    try:
        if isinstance(result, Forward):
            reply, field, result = {"status": "forward", "capability": str(result.capability)}, "params", result.params
        elif tool.converts:
            result = tool.as_json(result)
        result, state, warnings = _checked(result, state, field)
    except ReachError as error:
        return failure("failed_final", error.message, code=error.code, midway=True, kind=Kind.FINAL)
    except ValueError as error:
        cause = f"the result is not what its type hint says: {error}"
        return failure("failed_final", cause, code="invalid_result", midway=True, kind=Kind.FINAL)
    return reply | {field: result, "state": state, "private": context.private, "warnings": warnings}


def _checked(result: Any, state: Object, field: str) -> tuple[Any, Object, list[str]]:
    """The result and the state as plain JSON, and any warnings."""
    try:
        encode(state, "state", settings(), "invalid_result")
        return encode_typed(result, field, settings(), "invalid_result")[0], state, []
    except ReachError as error:
        if error.code == "too_large" or not (mended := with_whole_characters([result, state])):
            raise
        return *_checked(mended[0], mended[1], field)[:2], [HALF_A_CHARACTER]


def _check_attributes(agent_class: type[Agent], fields: Collection[str]) -> None:
    """A misspelt `max_concurrency` would otherwise be no limit at all."""
    for name, value in inspect.getmembers_static(agent_class):
        is_data = not (name.startswith("_") or name.isupper() or callable(value) or hasattr(value, "__get__"))
        if is_data and name not in fields and (near := get_close_matches(name.lower(), fields, 1, _NEAR_MISS)):
            advice = f"did you mean {near[0]}? If it is the class's own, rename it, or start it with _"
            raise ReachError("invalid_agent", f"{agent_class.__name__}.{name} is not a field of a card; {advice}")


def _code_of(agent_class: type[Agent]) -> str:
    """The source of the class's modules, whole, since a prompt or a helper beside the class affects it too."""
    modules = {inspect.getmodule(each) for each in agent_class.__mro__ if each not in Agent.__mro__}
    texts = []
    for module in filter(None, modules):
        with suppress(OSError, TypeError):  # it has no source
            texts.append(inspect.getsource(module))
    return "".join(sorted(texts))


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
