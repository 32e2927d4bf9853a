"""`reach.File`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self

from pydantic_core import core_schema

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import MIB
from reach_routing.common.payload import Object
from reach_tasks.files import access
from reach_tasks.files.references import KEY

Content = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
_FIELDS = {KEY: "string", "name": "string", "size": "integer", "media_type": "string"}


class File(dict[str, Any]):
    """A reference to a stored file. It is a dict, so it goes anywhere in params or a result as it is.

    `File(result["report"])` opens one that came as JSON.
    """

    def __init__(self, reference: Object, via: access.Access | None = None) -> None:
        if not isinstance(reference, dict) or not isinstance(reference.get(KEY), str):
            raise ValueError('should be a file, such as {"$file": ID}')
        super().__init__({name: value for name, value in reference.items() if name != "url"})
        self._via = via or getattr(reference, "_via", None) or access.of_this_context()

    @classmethod
    def upload(cls, content: Content, name: str | None = None, *, media_type: str | None = None) -> Self:
        """Store what is at a path, or bytes, or the rest of an open binary file. The name implies the media type."""
        with source_of(content, name) as (chunks, name):
            return cls(access.current().save(chunks, name, media_type))

    @property
    def id(self) -> str:
        return str(self[KEY])

    @property
    def name(self) -> str:
        """Whatever its uploader called it. Never use it as a path."""
        return str(self["name"])

    @property
    def size(self) -> int:
        return int(self["size"])

    @property
    def media_type(self) -> str:
        return str(self["media_type"])

    def open(self) -> BinaryIO:
        """A binary file that can seek, and is never in memory whole."""
        return (self._via or access.current()).open(self.id)

    def read(self) -> bytes:
        with self.open() as opened:
            return opened.read()

    def __reduce__(self) -> tuple[type[Self], tuple[Object]]:
        return type(self), (dict(self),)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.dict_schema())

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> Object:
        fields = {name: {"type": kind} for name, kind in _FIELDS.items()}
        return {"type": "object", "properties": fields, "required": [KEY], "additionalProperties": True}


@contextmanager
def source_of(content: Content, name: str | None) -> Iterator[tuple[Iterator[bytes], str]]:
    """The content's bytes in pieces, and the file's name."""
    if isinstance(content, bytes | bytearray | memoryview):
        view = memoryview(content).cast("B")
        yield (bytes(view[at : at + MIB]) for at in range(0, len(view), MIB)), name or "file"
    elif isinstance(content, str | os.PathLike):
        try:
            opened = Path(content).open("rb")  # noqa: SIM115
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ReachError("invalid_params", f"cannot read the file {str(content)[:200]!r}: {cause}") from None
        with opened:
            yield iter(partial(opened.read, MIB), b""), name or Path(content).name
    elif hasattr(content, "read") and content.read(0) == b"":
        yield iter(partial(content.read, MIB), b""), name or "file"
    else:
        raise ReachError("invalid_params", "a file's content should be a path, bytes or a file opened as binary")
