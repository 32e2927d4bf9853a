"""Between A2A's protobuf types and Reach's JSON."""

import json
import uuid
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from a2a import types
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from reach.gateway.interop import files
from reach.gateway.interop.a2a.messages import ClientMessage
from reach.gateway.interop.a2a.tasks import Snapshot
from reach.gateway.interop.skills import AllowedSkills
from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps, with_whole_characters
from reach_routing.model.steps import Status

State = types.TaskState
_JSON = "application/json"
#: Protobuf reads 100 nested messages, and each level of JSON takes three.
_DEEPEST = 24
_STOPPED = {"cancelled": State.TASK_STATE_CANCELED, "rejected": State.TASK_STATE_REJECTED}
_REASONS = {"agent": "an answer", "approval": "an approval", "outcome_unknown": "a check of whether it took effect"}


def card(allowed: AllowedSkills, url: str) -> types.AgentCard:
    skills = [
        types.AgentSkill(
            id=tool if skill.kind == "workflow" and skill.name in allowed.catalog.offers else skill.name,
            name=skill.name,
            description=skill.description or skill.name,
            tags=[skill.kind],
            examples=skill.examples,
        )
        for tool, skill in allowed.skills().items()
    ]
    return types.AgentCard(
        name="Agent-Reach",
        description="A fleet of agents. Ask in words, or name a skill in a data part: "
        '{"capability": NAME, "params": {…}}, or {"workflow": NAME, "params": {…}} for one tagged workflow.',
        version=version("agent-reach-celery"),
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=each) for each in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={
            "token": types.SecurityScheme(http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="Bearer"))
        },
        security_requirements=[types.SecurityRequirement(schemes={"token": types.StringList()})],
        default_input_modes=["text/plain", _JSON, "*/*"],
        default_output_modes=["text/plain", _JSON, "*/*"],
        skills=skills,
    )


def client_message(message: types.Message, body: bytes, traceparent: str | None) -> ClientMessage:
    """Data is read from the body again, since protobuf has rounded its long integers."""
    written = json.loads(body, parse_float=_whole_if_it_is)["params"]
    texts: list[str] = []
    data: Object = {}
    files: list[Object] = []
    for part, raw in zip(message.parts, written["message"]["parts"], strict=True):
        if part.HasField("text") and part.media_type != _JSON:
            texts.append(part.text)
        elif part.HasField("text") or part.HasField("data"):
            given = raw["data"] if part.HasField("data") else _parsed(part.text)
            if not isinstance(given, dict) or given.keys() & data.keys():
                raise ReachError("invalid_params", "a data part should be an object, with no key of another part")
            data |= given
        elif part.WhichOneof("content"):
            files.append(MessageToDict(part))
        else:
            raise ReachError("invalid_params", "a part should have text, data, raw or url")
    metadata = (written.get("metadata") or {}) | (written["message"].get("metadata") or {})
    return ClientMessage(
        message.message_id, message.task_id, message.context_id, "\n".join(texts), data, files, metadata, traceparent
    )


def _whole_if_it_is(text: str) -> float:
    """A client built on protobuf writes 3 as 3.0, which an agent that counts with it would refuse."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ReachError("invalid_json", f"a text part is marked {_JSON}, and is not JSON") from None


def state(snapshot: Snapshot) -> types.TaskState:
    if snapshot.needs_input:
        return State.TASK_STATE_INPUT_REQUIRED
    if snapshot.error:
        return _STOPPED.get(snapshot.error["code"], State.TASK_STATE_FAILED)
    if snapshot.document:
        return State.TASK_STATE_COMPLETED
    return State.TASK_STATE_SUBMITTED if snapshot.latest.state.status == Status.PENDING else State.TASK_STATE_WORKING


def changed_at(snapshot: Snapshot) -> int:
    return snapshot.latest.state.ended_at or snapshot.latest.state.created_at


def task(snapshot: Snapshot, *, with_result: bool = True) -> types.Task:
    return types.Task(
        id=snapshot.id,
        context_id=snapshot.context_id,
        status=status(snapshot),
        artifacts=artifacts(snapshot) if with_result else [],
        metadata=facts(snapshot),
    )


def facts(snapshot: Snapshot) -> Object:
    warnings = snapshot.document["warnings"] if snapshot.document else []
    return {"reach": {"taskId": snapshot.latest.id, "traceId": snapshot.latest.head.trace_id, "warnings": warnings}}


def status(snapshot: Snapshot, not_before: int = 0) -> types.TaskStatus:
    parts = []
    if error := snapshot.error:
        parts = [types.Part(text=f"{error['code']}: {error['message']}"), _data({"error": error})]
    elif snapshot.questions:
        more = {"handovers": snapshot.handovers[:100]} if snapshot.handovers else {}
        words = "\n".join(each["question"] for each in snapshot.questions)
        parts = [types.Part(text=words), _data({"questions": snapshot.questions} | more)]
    elif snapshot.handovers:
        shown = snapshot.handovers[:100]
        parts = [types.Part(text="\n".join(map(_waiting, shown))), _data({"handovers": shown})]
    return _status(snapshot, state(snapshot), max(changed_at(snapshot), not_before), parts)


def progress(snapshot: Snapshot, event: Object, words: str) -> types.TaskStatus:
    return _status(snapshot, State.TASK_STATE_WORKING, event["at"], [types.Part(text=words)])


def _waiting(handover: Object) -> str:
    words = f"Step {handover['step_id']} waits for {_REASONS.get(handover['reason'], 'a decision')} from an operator"
    return f"{words}: {handover['note']}" if handover.get("note") else f"{words}."


def _status(snapshot: Snapshot, state: types.TaskState, at: int, parts: list[types.Part]) -> types.TaskStatus:
    status = types.TaskStatus(state=state)
    status.timestamp.FromMilliseconds(at)
    if parts:
        message_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{snapshot.latest.id} {at} {parts[0].text}"))
        status.message.CopyFrom(
            types.Message(
                message_id=message_id,
                task_id=snapshot.id,
                context_id=snapshot.context_id,
                role=types.Role.ROLE_AGENT,
                parts=parts,
            )
        )
    return status


def artifacts(snapshot: Snapshot) -> list[types.Artifact]:
    if not snapshot.document or snapshot.error:
        return []
    result = snapshot.document["result"]
    links = [
        types.Part(url=each.url, filename=each.name, media_type=each.media_type)
        for each in files.links_in(result, dumps(result))
    ]
    return [types.Artifact(artifact_id="result", name="result", parts=[*_parts(result), *links])]


def _parts(result: Any) -> list[types.Part]:
    """An agent gives files by answering `{"parts": [A2A parts]}`."""
    match result:
        case {"parts": [*written], **more} if all(isinstance(each, dict) for each in written):
            with suppress(ParseError, ValueError, OverflowError):
                parts = [ParseDict(each, types.Part()) for each in written]
                kinds = {part.WhichOneof("content") for part in parts}
                # An A2A agent behind Reach gives a `text` too, which only repeats its text parts.
                is_all = more in ({}, {"text": "".join(part.text for part in parts)})
                if kinds & {"raw", "url"} and None not in kinds and is_all and _fits_data_part(written):
                    return parts
    return [part(result)]


def part(value: Any) -> types.Part:
    value = with_whole_characters(value) or value
    if isinstance(value, str):
        return types.Part(text=value)
    return _data(value) if _fits_data_part(value) else types.Part(text=dumps(value), media_type=_JSON)


def _data(value: Any) -> types.Part:
    return ParseDict({"data": value, "mediaType": _JSON}, types.Part())


def _fits_data_part(value: Any, depth: int = 0) -> bool:
    """Whether a data part would carry it unchanged. Its numbers are doubles."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_fits_data_part(member, depth + 1) for member in members)
    return not isinstance(value, int) or abs(value) <= 2**53
