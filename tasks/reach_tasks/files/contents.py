"""A file in the store: its bytes, and beside them its record. Keys are made of ids, never of names."""

import io
import mimetypes
import re
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from pydantic import BaseModel

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import MIB
from reach_routing.common.payload import Object
from reach_tasks.files.references import KEY
from reach_tasks.files.store import open_store
from reach_tasks.settings import settings

CONTENTS, RECORDS = "contents", "records"
ANY_BYTES = "application/octet-stream"
_LONGEST_NAME, _READ_BYTES = 1000, 4 * MIB
is_id = re.compile(r"[0-9a-f]{32}").fullmatch
_is_media_type = re.compile(r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}").fullmatch


class Record(BaseModel, frozen=True, defer_build=True):
    id: str
    name: str
    size: int
    media_type: str
    #: The caller who uploaded it. None if an attempt did.
    owner: str | None

    @property
    def reference(self) -> Object:
        return {KEY: self.id, "name": self.name, "size": self.size, "media_type": self.media_type}


def not_found(file_id: str) -> ReachError:
    cause = f"there is no file {file_id[:40]!r}: it has been erased, or is someone else's"
    return ReachError("file_not_found", cause)


def checked_name(name: str) -> str:
    if not name.strip() or len(name) > _LONGEST_NAME:
        raise ReachError("invalid_params", f"a file's name should be 1 to {_LONGEST_NAME:,} characters")
    return name.encode(errors="replace").decode()


def save(
    chunks: Iterable[bytes], name: str, media_type: str | None, owner: str | None, file_id: str | None = None
) -> Record:
    """Writes the bytes and then the record, so a file that is half written is never found."""
    name, file_id, size = checked_name(name), file_id or secrets.token_hex(16), 0
    media_type = (media_type or "").partition(";")[0].strip().lower() or _guessed_type(name)
    if not _is_media_type(media_type):
        raise ReachError("invalid_params", "a media type should be like application/pdf")

    def counted() -> Iterator[bytes]:
        nonlocal size
        for chunk in chunks:
            settings().check("max_file_bytes", size := size + len(chunk), "the file")
            yield chunk

    open_store().write_stream(f"{CONTENTS}/{file_id}", counted())
    record = Record(id=file_id, name=name, size=size, media_type=media_type, owner=owner)
    write_record(record)
    return record


def _guessed_type(name: str) -> str:
    media_type, encoding = mimetypes.guess_type(f"file.{name.rpartition('.')[2]}" if "." in name else "")
    return media_type.lower() if media_type and not encoding else ANY_BYTES


def write_record(record: Record) -> None:
    open_store().write(f"{RECORDS}/{record.id}", record.model_dump_json().encode())


def find(file_id: str) -> Record | None:
    store = open_store()
    text = store.read(f"{RECORDS}/{file_id}") if is_id(file_id) else None
    return Record.model_validate_json(text) if text else None


def read_from(record: Record, start: int, most: int = _READ_BYTES) -> bytes:
    """Up to `most` bytes from `start`; empty at the end of the file."""
    if (length := min(most, record.size - start)) <= 0:
        return b""
    if (content := open_store().read_range(f"{CONTENTS}/{record.id}", start, length)) is None:
        raise not_found(record.id)
    return content


def opened(record: Record) -> BinaryIO:
    return io.BufferedReader(_Reader(record), MIB)


class _Reader(io.RawIOBase):
    """Reads by ranges, so that it can seek, and no request lasts as long as a slow reader."""

    def __init__(self, record: Record) -> None:
        self._record, self._at, self.name = record, 0, record.name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._record.size)[whence]) < 0:
            raise OSError("a seek to before the file's start")
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        content = self._next(min(len(buffer), _READ_BYTES))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(_READ_BYTES), b""))

    def _next(self, most: int) -> bytes:
        content = read_from(self._record, self._at, most)
        self._at += len(content)
        return content
