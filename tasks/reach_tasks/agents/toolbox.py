"""An agent class as Reach sees it: its card, read from type hints, and a way to run its tools."""

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from reach_routing.errors import Mistake, ReachError, spell, suggest
from reach_routing.fleets.cards import Card
from reach_routing.payload import Object, dumps, encode
from reach_tasks.agents.agent import TOOL, Agent, Context, Final, Link, NeedHandover, Retryable
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import frames, log

_DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_STATUSES = ((Retryable, "failed_retryable"), (Final, "failed_final"), (NeedHandover, "need_handover"))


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


class _Tool:
    def __init__(self, attribute: str, function: Any, bound: bool) -> None:
        self.attribute = attribute
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())[bound:]
        self.context_name = next(
            (
                p.name
                for p in parameters
                if hints.get(p.name) in (Context, Context | None) or (p.name == "ctx" and p.name not in hints)
            ),
            None,
        )
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        named = [
            p for p in parameters if p.name != self.context_name and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        # Fields go by number and alias, so that a param may be called `schema`, `json` or `model_config`.
        self.names = {f"field_{index}": p.name for index, p in enumerate(named)}
        fields: dict[str, Any] = {
            key: _field(p, hints.get(p.name, Any)) for key, p in zip(self.names, named, strict=True)
        }
        self.params = create_model(attribute, __config__=ConfigDict(extra="allow" if takes_any else "forbid"), **fields)
        self.result: TypeAdapter[Any] = TypeAdapter(hints.get("return", Any))
        returns = self.result.json_schema(mode="serialization")
        # Only a declared structure (a model, a date) is converted; in a plain dict, what is not JSON is a fault.
        self.converts = any(f'"{word}"' in dumps(returns) for word in ("properties", "format", "enum", "uniqueItems"))
        self.capability = {
            "description": (inspect.getdoc(function) or "").partition("\n\n")[0],
            "input_schema": None if takes_any and not named else self.params.model_json_schema(),
            "output_schema": _DRAFT | returns if returns else None,
        } | getattr(function, TOOL)

    def arguments(self, params: Object) -> Object:
        parsed = self.params.model_validate(params)
        return {name: getattr(parsed, key) for key, name in self.names.items()} | (parsed.model_extra or {})

    def as_json(self, result: Any) -> Any:
        converted = self.result.dump_python(result, mode="json", by_alias=True, warnings=False)
        with suppress(TypeError):  # a set of models has no form in Python's mode
            # JSON mode turns a NaN into null wherever no hint says `float`, so look for one in the other mode.
            plain = self.result.dump_python(result, by_alias=True, warnings=False)
            plain = to_jsonable_python(plain, inf_nan_mode="constants", bytes_mode="hex", fallback=lambda _: None)
            encode(plain, "result", settings(), "invalid_result", "max_gather_bytes")
        return converted


def _field(parameter: inspect.Parameter, hint: Any) -> tuple[Any, Any]:
    alias = Annotated[hint, Field(alias=parameter.name)]
    if isinstance(parameter.default, FieldInfo):
        return alias, parameter.default
    return alias, ... if parameter.default is parameter.empty else parameter.default


class Toolbox:
    def __init__(self, agent_class: type[Agent]) -> None:
        self.agent_class, title = agent_class, agent_class.__name__
        tools = []
        for attribute, function in inspect.getmembers(agent_class, lambda member: hasattr(member, TOOL)):
            bound = inspect.isfunction(inspect.getattr_static(agent_class, attribute))
            try:
                tools.append(_Tool(attribute, function, bound))
            except (PydanticUserError, NameError) as error:
                cause = str(error).partition("\n")[0].partition(". Set ")[0]
                raise ReachError(
                    "invalid_agent", f"{title}.{attribute} has a type hint that JSON cannot express: {cause}"
                ) from None
        if not tools or not getattr(agent_class, "name", None):
            raise ReachError("invalid_agent", f"{title} needs a `name`, and at least one method marked with @tool")
        own = (Card.model_fields.keys() | Card.synonyms) - {"agent_id", "name", "protocol", "endpoint", "capabilities"}
        fields = {
            name: getattr(agent_class, name) for name in sorted(own) if not callable(getattr(agent_class, name, print))
        }
        try:
            self.card = Card.read(
                fields
                | {
                    "agent_id": agent_class.name,
                    "protocol": "python",
                    "capabilities": [tool.capability for tool in tools],
                }
            )
        except Mistake as mistake:
            if mistake.path[0] == "capabilities":
                raise ReachError(
                    "invalid_agent",
                    f"{title}.{tools[int(mistake.path[1])].attribute}: {Mistake(mistake.path[2:], mistake.cause)}",
                ) from None
            raise ReachError("invalid_agent", f"{title}.{mistake}".replace(".agent_id", ".name")) from None
        self._tools = {capability.name: tool for capability, tool in zip(self.card.capabilities, tools, strict=True)}

    def instantiate(self) -> Agent:
        try:
            return self.agent_class()
        except Exception as error:
            cause = f"{type(error).__name__}: {error} ({frames(error)['frames'][-1]})"
            raise ReachError("invalid_agent", f"{self.agent_class.__name__}() raised {cause}") from None

    def run(self, agent: Agent, request: Object, link: Link, wait: Callable[[Awaitable[Any]], Any]) -> Object:
        """The reply, as an HTTP agent would give it."""
        tool = self._tools.get(request["intent"])
        if tool is None and len(self._tools) == 1:  # as the default agent
            [tool] = self._tools.values()
        if tool is None:
            return {"status": "failed_final", "error": f"{self.card.agent_id} has no tool {request['intent']}"}
        try:
            arguments = tool.arguments(request["params"])
        except ValidationError as invalid:
            error = invalid.errors()[0]
            return _failure(
                "failed_final", f"{spell(['params', *error['loc']])}: {error['msg']}", code="invalid_params"
            )
        context = Context(request, link)
        try:
            result = getattr(agent, tool.attribute)(
                **arguments, **({tool.context_name: context} if tool.context_name else {})
            )
            if inspect.isawaitable(result):
                result = wait(result)
        except (Exception, asyncio.CancelledError) as error:
            return _raised(error, request)
        return _success(tool, result, context, request["context"]["state"])


def _raised(error: BaseException, request: Object) -> Object:
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return _failure(status, str(error))
    if isinstance(error, ReachError):
        return _failure("failed_final", error.message, code=error.code, midway=True)
    log.warning("a tool raised", trace_id=request["trace_id"], task_id=request["task_id"], **frames(error))
    return _failure("failed_retryable", f"{type(error).__name__}: {error}", midway=True)


def _success(tool: _Tool, result: Any, context: Context, state_before: Object) -> Object:
    after = dict.fromkeys(state_before) | context.state  # a key that the tool deleted becomes null
    # By repr, since True == 1.
    state = {key: new for key, new in after.items() if key not in state_before or repr(state_before[key]) != repr(new)}
    try:
        if tool.converts:
            result = tool.as_json(result)
        encode(result, "result", settings(), "invalid_result")
        encode(state, "state", settings(), "invalid_result")
    except ReachError as error:
        return _failure("failed_final", error.message, code=error.code, midway=True, broken=True)
    except ValueError as error:
        cause = f"the result is not what its type hint says: {error}"
        return _failure("failed_final", cause, code="invalid_result", midway=True, broken=True)
    return {"status": "success", "result": result, "state": state, "private": context.private}


def _failure(status: str, message: str, **details: object) -> Object:
    return {"status": status, "error": message[:1000].encode(errors="replace").decode(), "meta": {"reach": details}}
