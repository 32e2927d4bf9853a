"""What goes into the archive and comes out of it. This file imports no SQL library."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from reach_routing.common.payload import Object

#: A task's place in a list: when it ended or, if it has not, began; and its id.
Position = tuple[int, str]


def label(name: str, value: str) -> int:
    """A 64-bit hash of a filter's name and value. Any text can thus be indexed, and the index holds no user text."""
    digest = hashlib.sha256(f"{len(name)}:{name}{value}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8], signed=True)


@dataclass(slots=True)
class ArchivedTask:
    """A task's row in `tasks`, its row in `task_contents`, and its labels."""

    task: Object
    contents: Object
    labels: set[int]


class Expired(NamedTuple):
    task_id: str
    created_at: int
    #: The task that made this call, and whether that is still in the archive.
    caller_id: str | None
    has_caller: bool
