"""Packing JSON text by content, so that a value which is passed on unchanged is stored once.

Each large part of the text becomes a blob, named by its hash. In its place stands a reference, `\\x01NAME:SIZE\\x02`,
where SIZE is the bytes that it stands for. JSON text has no raw control characters, so unpacking is a substitution,
and text that was never packed reads as it is.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from json.encoder import encode_basestring
from typing import Any

#: Shorter text costs less to repeat than to name.
SMALLEST_BLOB = 400
_REFERENCE = re.compile("\x01([0-9a-f]+):([0-9]+)\x02")


class _Number(str):
    """A number as it was written."""


def pack(text: str, blobs: dict[str, str]) -> str:
    """Gives short text, and adds the blobs that it refers to."""
    if len(text) < SMALLEST_BLOB:
        return text
    return _packed(json.loads(text, parse_int=_Number, parse_float=_Number, parse_constant=_Number), blobs)


def unpack(packed: str, blobs: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: unpack(blobs[found[1]], blobs), packed) if "\x01" in packed else packed


def references(packed: str) -> Iterator[tuple[str, int]]:
    """The name and the unpacked size of each blob that the text itself refers to."""
    if "\x01" in packed:
        yield from ((name, int(size)) for name, size in _REFERENCE.findall(packed))


def unpacked_size(packed: str) -> int:
    size = len(packed) if packed.isascii() else len(packed.encode())
    return size + sum(each - len(f"\x01{name}:{each}\x02") for name, each in references(packed))


def _packed(value: Any, blobs: dict[str, str]) -> str:
    if type(value) is str:
        text = encode_basestring(value)
    elif type(value) is _Number:
        return value
    elif type(value) is dict:
        members = [f"{encode_basestring(key)}:{_packed(each, blobs)}" for key, each in value.items()]
        text = ",".join(members)
        text = f"{{{text if len(text) < SMALLEST_BLOB else _in_runs(members, blobs)}}}"
    elif type(value) is list:
        text = f"[{','.join([_packed(each, blobs) for each in value])}]"
    else:
        return "null" if value is None else "true" if value else "false"
    return text if len(text) < SMALLEST_BLOB else _reference(text, blobs)


def _in_runs(members: list[str], blobs: dict[str, str]) -> str:
    """Objects that differ in a few of many small members, as the params of items do, share runs of the others.

    A run ends where its last member's checksum says, so a change moves only the boundaries near it.
    """
    tails: list[str] = []
    while len(text := ",".join(members)) >= SMALLEST_BLOB:
        runs, first, size = [], 0, 0
        for end, member in enumerate(members, 1):
            size += len(member) + 1
            if size > SMALLEST_BLOB * 3 // 2 or (size > SMALLEST_BLOB // 2 and zlib.crc32(member.encode()) % 3 == 0):
                runs.append(_reference(",".join(members[first:end]), blobs))
                first, size = end, 0
        members, tails = runs, [*members[first:], *tails]
    return ",".join([text, *tails] if text else tails)


def _reference(text: str, blobs: dict[str, str]) -> str:
    name = hashlib.sha256(text.encode()).hexdigest()[:32]
    blobs[name] = text
    return f"\x01{name}:{unpacked_size(text)}\x02"
