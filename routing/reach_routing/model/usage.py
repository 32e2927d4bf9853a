"""What an attempt says that it has used, and what the fleet says that tokens cost."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field

from reach_routing.common.fields import Model, Weight
from reach_routing.common.payload import Object

#: Money is counted in whole millionths of a dollar.
MICROS = 1_000_000
#: In one message, since one script takes them all.
MOST_REPORTS = 1000
_LONGEST_NAME = 200
#: What list prices set apart, in the words of genai-prices. Those in tokens are parts of the two totals.
_DETAILS = """cache_read_tokens cache_write_tokens cache_write_1h_tokens input_audio_tokens output_audio_tokens
input_image_tokens audio_seconds input_characters web_searches""".split()
_LARGEST = dict.fromkeys(["input_tokens", "output_tokens", *_DETAILS], 10**12) | {"cost_usd": 10**6}
#: So that an agent can pass on the `usage` of a chat completion as it is.
_SYNONYMS = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}

Dollars = Annotated[Weight, Field(le=10**7)]


def micros(usd: float) -> int:
    return round(usd * MICROS)


def dollars(amount: int) -> str:
    """Millionths as `$0.25`, with more than two decimals only where they say something."""
    whole, _, decimals = f"{amount / MICROS:,.6f}".partition(".")
    return f"${whole}.{decimals.rstrip('0'):0<2}"


class Price(Model):
    """For a million tokens."""

    input_usd: Dollars
    output_usd: Dollars


class Usage(BaseModel, frozen=True):
    """A total."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost_micros: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_micros=self.cost_micros + other.cost_micros,
        )

    def shown(self) -> Object:
        cost_usd = self.cost_micros / MICROS
        return {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens, "cost_usd": cost_usd}


class Reporter(NamedTuple):
    """The attempt that a report comes from."""

    task: str
    step: str
    lease: str | None
    agent: str | None
    capability: str | None


@dataclass(slots=True, kw_only=True)
class Report:
    """One use of a model, or of anything else that costs money."""

    input_tokens: int = 0
    output_tokens: int = 0
    details: dict[str, int] = field(default_factory=dict)
    cost_usd: float | None = None
    model: str | None = None
    #: The server's own name for the model that answered.
    response_model: str | None = None
    #: A sender numbers its reports from 1, so that one that is sent again counts once.
    sender: str | None = None
    number: int | None = None


def read_reports(written: object) -> tuple[list[Report], list[str]]:
    """A reply's `usage`, which is one report or a list; and a warning for each thing in it that is ignored."""
    listed = written if isinstance(written, list) else [written]
    warnings = [f"usage: only the first {MOST_REPORTS:,} reports were counted"] if len(listed) > MOST_REPORTS else []
    reports = [report for each in listed[:MOST_REPORTS] if (report := _report(each, warnings))]
    return reports, list(dict.fromkeys(warnings))


def _report(written: object, warnings: list[str]) -> Report | None:
    if not isinstance(written, dict):
        warnings.append('usage was ignored: it should be an object, such as {"cost_usd": 0.01}')
        return None
    fields: dict[str, Any] = {}
    for name, largest in _LARGEST.items():
        if (given := written.get(name, written.get(_SYNONYMS.get(name)))) is None:
            continue
        if type(given) in (int, float) and 0 <= given <= largest:
            fields[name] = given if name == "cost_usd" else round(given)
        elif type(given) in (int, float) and given < 0:
            warnings.append(f"usage: a negative {name} was ignored")
        else:
            warnings.append(f"usage: {name} was ignored: it should be a number, at most {largest:,}")
    if not fields:
        return None
    fields["details"] = {name: count for name in _DETAILS if (count := fields.pop(name, 0))}
    if type(number := written.get("number")) is int and 0 < number < 10**12:
        fields |= {"sender": _name(written.get("sender")), "number": number}
    return Report(**fields, model=_name(written.get("model")), response_model=_name(written.get("response_model")))


def _name(given: object) -> str | None:
    return given.strip()[:_LONGEST_NAME].encode(errors="replace").decode() or None if isinstance(given, str) else None


def usage_in(body: bytes) -> Any:
    """The `usage` of an error's body, which may be anything."""
    try:
        return json.loads(body).get("usage")
    except (ValueError, RecursionError, AttributeError):
        return None
