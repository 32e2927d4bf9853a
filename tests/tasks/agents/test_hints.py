"""What pydantic takes in a signature works in a tool, and the router refuses none of it."""

from __future__ import annotations

import enum
import math
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict, Unpack

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    AnyUrl,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    OnErrorOmit,
    PlainSerializer,
    RootModel,
    SecretStr,
    SkipValidation,
    StringConstraints,
    ValidationError,
    field_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel

from reach import Agent, ReachClient, ReachError, get_task, submit_task, tool
from reach.testing import run_tool
from reach_routing.model.schemas import Schema
from reach_tasks.agents.signatures import Signature
from reach_tasks.agents.toolbox import Toolbox

if TYPE_CHECKING:
    from decimal import Decimal

    from _typeshed import StrPath  # noqa: F401

    from reach import Context

    Prices = list[Decimal]


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    LOW = 1


class Reading(TypedDict):
    city: str
    wind: NotRequired[int]
    near: NotRequired[list[Reading]]


class Person(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, coerce_numbers_to_str=True)
    first_name: str


class Point(BaseModel):
    x: int

    @model_validator(mode="before")
    @classmethod
    def _from_a_list(cls, given):
        return {"x": given[0]} if given and isinstance(given, list) else given


class Picture(BaseModel):
    data: bytes


class Stamp(BaseModel):
    at: datetime

    @field_serializer("at")
    def _in_seconds(self, at):
        return int(at.timestamp())


@dataclass
class Line:
    price: Decimal


def same(hint, returns=Any):
    class Same(Agent):
        name = "same"

        @tool(name="same")
        def same(self, value):
            return value

    Same.same.__annotations__ = {"value": hint, "return": returns}
    return Same()


def through_the_router(agent, params, capability="same"):
    offered = next(each for each in Toolbox(type(agent)).card.capabilities if each.name == capability)
    takes = Schema(offered.input_schema, closed=True)
    assert takes.objection(params, "params") is None and takes.cut(params) == params
    result = run_tool(agent, capability, params)
    assert not offered.output_schema or Schema(offered.output_schema, closed=False).objection(result, "result") is None
    return result


WORD = Annotated[str, Field(pattern=r"^\w+$")]


@pytest.mark.parametrize(
    ("hint", "given", "result"),
    [
        (int, " 1_000 ", 1000),
        (int | None, True, 1),
        (float, "1e3", 1000.0),
        (bool, "Off", False),
        (bool, 1, True),
        (date, 86400, "1970-01-02"),
        (Level, "1", 1),
        (set[int], [1, "1"], [1]),
        (WORD, "Åse", "Åse"),
        (Annotated[str, StringConstraints(strip_whitespace=True, max_length=1)], " a ", "a"),
        (Annotated[list[str], BeforeValidator(str.split)], "a b", ["a", "b"]),
        (Annotated[int, PlainSerializer(hex)], 255, "0xff"),
        (Person, {"first_name": 7}, {"firstName": "7"}),
        (Point, [3], {"x": 3}),
        (Stamp, {"at": "1970-01-01T00:01:00Z"}, {"at": 60}),
        (
            Reading,
            {"city": "a", "near": [{"city": "b", "wind": "2"}]},
            {"city": "a", "near": [{"city": "b", "wind": 2}]},
        ),
        (bytes, "_9j_4A", "/9j/4A=="),
        (Annotated[bytes, Field(max_length=4)], "/9j/4A==", "/9j/4A=="),
        (bytes | int, 5, 5),
        (list[Picture], [{"data": "/9j/4A=="}], [{"data": "/9j/4A=="}]),
        (Base64Bytes, "/9j/4A==", "/9j/4A=="),
        ("Decimal", "1E+3", "1E+3"),
        ("Prices", [1.5], ["1.5"]),
        ("StrPath", "a", "a"),
        (Line, {"price": 2}, {"price": "2"}),
    ],
)
def test_a_value_goes_there_and_back(hint, given, result):
    assert through_the_router(same(hint, hint), {"value": given}) == result


@pytest.mark.parametrize(
    ("alias", "params"),
    [
        (Field(alias="from"), {"from": "a"}),
        (Field(serialization_alias="from"), {"value": "a"}),
        (Field(validation_alias=AliasChoices("from", "sender")), {"sender": "a"}),
        (Field(validation_alias=AliasPath("senders", 0)), {"senders": ["a"]}),
        (Field(default_factory=lambda: "a"), {}),
    ],
)
def test_a_param_goes_by_its_alias(alias, params):
    assert through_the_router(same(Annotated[str, alias]), params) == "a"


@pytest.mark.parametrize(
    ("hint", "params", "said"),
    [
        (int, {"value": "three"}, 'params.value: the value is not of type "integer"'),
        (Annotated[int, Field(strict=True)], {"value": "3"}, "integer"),
        (Annotated[int, Field(gt=0)] | None, {"value": 0}, "minimum"),
        (Annotated[str, Field(pattern="^[A-Z]{3}$")], {"value": "a"}, "does not match"),
        (Literal["a"], {"value": "b"}, "params.value"),
        (Reading, {"value": {"city": "a", "near": [{}]}}, "params.value.near[0]"),
        (str, {"valu": "a"}, "required"),
    ],
)
def test_the_router_refuses_what_the_tool_surely_would(hint, params, said):
    [offered] = Toolbox(type(same(hint))).card.capabilities
    schema = Schema(offered.input_schema, closed=True)
    assert said in schema.objection(params, "params")
    assert "x-accepts" not in schema.json


class Pair(NamedTuple):
    x: int
    y: int = 0


HINTS = [
    int,
    float,
    bool,
    str,
    bytes,
    date,
    datetime,
    timedelta,
    uuid.UUID,
    "Decimal",
    Path,
    Json[int],
    SecretStr,
    AnyUrl,
]
HINTS += [Colour, Level, Literal[1, 2], Literal[True, "a"], Person, Point, Line, Pair, Reading, Picture, WORD, complex]
HINTS += [tuple[int, ...], set[int], Sequence[int], dict[int, float], list[OnErrorOmit[int]], int | list[str] | None]
HINTS += [
    Annotated[int, Field(ge=1, le=1)],
    Annotated[set[int], Field(max_length=1)],
    SkipValidation[int],
    RootModel[int],
]
VALUES = [
    None,
    True,
    False,
    0,
    1,
    1.0,
    1.5,
    -1,
    86400,
    "",
    "1",
    "1.0",
    " +1 ",
    "1e3",
    "-inf",
    "yes",
    "TRUE",
    "a",
    "é",
    "red",
]
VALUES += [
    "2026-03-04",
    "PT1S",
    "http://a.test",
    str(uuid.UUID(int=7)),
    [],
    [1],
    [1, "1"],
    ["a"],
    {},
    {"x": "1"},
    {"1": "2"},
]
VALUES += [{"firstName": 1}, {"price": "1"}, {"city": "a"}, {"data": "YQ"}]


@pytest.mark.parametrize("hint", HINTS, ids=str)
def test_the_router_takes_whatever_the_tool_does(hint):
    signature = Signature("same", type(same(hint)).same, has_self=True)
    schema, taken = Schema(signature.capability["input_schema"], closed=True), []
    for value in VALUES:
        with suppress(ValidationError):
            taken.append(signature.arguments({"value": value}))
            assert schema.objection({"value": value}, "params") is None, value
    assert taken


class Shop(Agent):
    name = "shop"

    class Order(BaseModel):
        count: int

    @tool(name="order")
    def order(
        self, order: Order, ctx: Context, json: str = "", most: float = math.inf, **rest: Unpack[Reading]
    ) -> list:
        def draw() -> Picture:
            return Picture(data=b"\xff")

        return [order.count, json, rest, ctx.checkpoint("draw", draw).data.hex(), date(2026, 3, 4)]


def test_the_rest_of_a_signature():
    params = {"order": {"count": "2"}, "json": "a", "city": "b", "wind": "3"}
    assert through_the_router(Shop(), params, "order") == [2, "a", {"city": "b", "wind": 3}, "ff", "2026-03-04"]


def test_bytes_that_are_not_base64_are_refused():
    with pytest.raises(ReachError, match=r"params\.value: .*should be base64"):
        run_tool(same(bytes), "same", {"value": "no!"})


class Paint(BaseModel):
    colour: Colour


@dataclass
class Visit:
    at: datetime
    score: Any = 1


def test_every_producer_sends_typed_values(stack):
    agent = stack.agent("bot", "echo", lambda call: call["params"])
    stack.start(routes=[{"capability": "echo", "when": "params.colour == 'red'", "targets": ["bot"]}])
    stack.gateway()
    key, at = uuid.UUID(int=7), datetime(2026, 3, 4, tzinfo=UTC)
    typed = {"by": {key: [Visit(at), Picture(data=b"\xff")]}, "colour": Colour.RED}
    plain = {"by": {str(key): [{"at": "2026-03-04T00:00:00Z", "score": 1}, {"data": "/w=="}]}, "colour": "red"}

    assert submit_task.apply_async(("echo", typed), {"metadata": typed}, task_id=key).get(30)["result"] == plain
    assert agent.calls[0]["context"]["metadata"] == plain
    assert submit_task.AsyncResult(key).get(30) == get_task(key)
    [batched] = submit_task.delay_many([{"capability": "echo", "params": typed, "idempotency_key": key}])
    assert batched.get(30)["result"] == plain
    assert submit_task.delay("echo", plain, idempotency_key=str(key)).id == batched.id
    assert submit_task.delay("echo", {"colour": Colour.RED, "n": Level.LOW}).get(30)["result"] == {
        "colour": "red",
        "n": 1,
    }
    assert submit_task.delay("echo", Paint(colour=Colour.RED)).get(30)["result"] == {"colour": "red"}
    submit_task.delay(steps=[{"id": "a", "capability": "echo", "params": typed}]).get(30)
    assert agent.calls[-1]["params"] == plain
    with ReachClient(stack.gateway_url, stack.admin_token) as client:
        assert client.call("echo", typed, metadata=typed, timeout=30) == plain
        assert client.get(key)["task_id"] == str(key)

    for score, said in ((math.nan, r"params\.visit\.score is NaN"), (object(), r"params\.visit is a Visit")):
        with pytest.raises(ReachError, match=said):
            submit_task.delay("echo", {"visit": Visit(at, score)})
