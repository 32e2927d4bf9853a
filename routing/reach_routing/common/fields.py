"""The base of every model that people write by hand, and the field types they share."""

import json
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Self
from unicodedata import category
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from reach_routing.common.errors import Mistake, ReachError, suggest


class Written:
    """A number that remembers its spelling, so that `version: 1.10` can stay 1.10."""

    text: str


def _as_written(value: object) -> object:
    return value.text if isinstance(value, Written) else value


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _plain(value: object) -> object:
    return json.loads(json.dumps(value, allow_nan=False))


def _choices_as_written(schema: Any) -> Any:
    """Where a schema asks for a string, the `1.10` in its `enum` is text."""
    if isinstance(schema, list):
        return [_choices_as_written(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    read = {key: _choices_as_written(value) for key, value in schema.items()}
    if read.get("type") in ("string", ["string"], ["string", "null"], ["null", "string"]):
        for key in read.keys() & {"const", "default", "enum", "examples"}:
            read[key] = [*map(_as_text, read[key])] if isinstance(read[key], list) else _as_text(read[key])
    return read


def _as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, bool) else _as_written(value)


def distinct_in_any_case(given: object) -> object:
    """For a mapping whose keys ignore letter case, where one would silently replace another."""
    seen: dict[str, object] = {}
    for key in given if isinstance(given, dict) else ():
        if (first := seen.setdefault(str(key).lower(), key)) != key:
            raise _bad_key(key, f"duplicate key: the same as {first}, since letter case is ignored")
    return given


def _name(text: str) -> str:
    letters = "".join("_" if index and category(char)[0] == "M" else char for index, char in enumerate(text[:129]))
    if not re.fullmatch(r"\w[\w.-]{0,127}", letters):  # \w lacks the marks that Hindi and Thai are written with
        raise ValueError(f"{text[:140]!r} is not a name: use up to 128 letters, digits, '_', '-' and '.'")
    return text


def _url(text: str) -> str:
    parts = urlsplit(text)
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or parts.port == 0
        or re.search(r"[\x00-\x20]", text)
    ):
        raise ValueError("should be a URL that starts with http:// or https://")
    if parts.username is not None:
        raise ValueError("a password in a URL would be stored; send credentials in a header")
    return text


Text = Annotated[str, BeforeValidator(_as_written)]
Name = Annotated[Text, AfterValidator(_name)]
CapabilityName = Annotated[Text, AfterValidator(str.lower), AfterValidator(_name)]
Url = Annotated[str, Field(max_length=2048), AfterValidator(_url)]
Integer = Annotated[int, Field(ge=-(10**12), le=10**12), BeforeValidator(_not_bool)]
Count = Annotated[int, Field(ge=0, le=10**12), BeforeValidator(_not_bool)]
Positive = Annotated[int, Field(gt=0, le=10**12), BeforeValidator(_not_bool)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_bool)]
JsonValue = Annotated[Any, BeforeValidator(_plain)]
JsonObject = Annotated[dict[Text, Any], BeforeValidator(_plain)]
WrittenSchema = Annotated[JsonObject, BeforeValidator(_choices_as_written)]
one_or_many = BeforeValidator(lambda value: [value] if isinstance(value, str | Written) else value)
Patterns = Annotated[list[Text], one_or_many]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


class Model(BaseModel):
    """Refuses an unknown key by name, takes synonyms, and reads a key with no value as its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    synonyms: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        fields, read = cls.model_fields, {}
        for key, value in given.items():
            name = cls.synonyms.get(key, key)
            if name not in fields:
                raise _bad_key(key, f"unknown key{suggest(str(key), [*fields, *cls.synonyms])}")
            if name in read:
                raise _bad_key(key, f"{name} is given twice, under two names")
            blank = value is None and not fields[name].is_required()
            read[name] = fields[name].get_default(call_default_factory=True) if blank else value
        return read

    @classmethod
    def read(cls, data: object) -> Self:
        """Validate `data`, or raise the first `Mistake` in it."""
        try:
            return cls.model_validate(data)
        except ValidationError as invalid:
            raise mistake_of(invalid.errors()[0]) from None

    @classmethod
    def of(cls, given: object) -> Self:
        """Like `read`, for a request: a mistake is `invalid_params`."""
        try:
            return cls.read(given)
        except Mistake as mistake:
            raise ReachError("invalid_params", str(mistake)) from None

    def written(self) -> dict[str, Any]:
        """The model as JSON data, with only the fields that were set."""
        return self.model_dump(mode="json", exclude_unset=True)


_PLAIN_WORDS = {
    "missing": "is required",
    "model_type": "should be a mapping of keys and values",
    "model_attributes_type": "should be a mapping of keys and values",
    "dict_type": "should be a mapping of keys and values",
    "string_type": "should be text",
    "string_too_short": "should not be empty",
    "string_pattern_mismatch": "should have no line break or other control character",
    "list_type": "should be a list",
    "bool_type": "should be true or false",
    "bool_parsing": "should be true or false",
    "int_type": "should be a whole number",
    "int_parsing": "should be a whole number, with no unit",
    "int_from_float": "should be a whole number",
    "float_parsing": "should be a number, with no unit",
}


def mistake_of(error: Mapping[str, Any]) -> Mistake:
    """One of pydantic's errors, in plain words."""
    path = tuple(part for part in error["loc"] if part != "[key]")
    if error["type"] == "bad_key":
        path = (*path, error["ctx"]["key"])
    cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return Mistake(path, _PLAIN_WORDS.get(error["type"], cause))


def _bad_key(key: object, cause: str) -> PydanticCustomError:
    return PydanticCustomError(
        "bad_key", "{cause}", {"key": str(key)[:200].encode(errors="replace").decode(), "cause": cause}
    )
