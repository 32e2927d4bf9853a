"""Messages between a Python agent's worker and its host process: each is a JSON list on a line, its kind first.

To the host:   RUN lease traceparent request | STOP lease
From the host: LOADED complaint | CHUNK lease json | REPLY lease reply | STOPPING lease | BLOCKED lease by_lease
"""

import json
from enum import StrEnum
from typing import Any

from reach_routing.common.payload import dumps


class Frame(StrEnum):
    RUN = "run"
    STOP = "stop"
    LOADED = "loaded"
    #: With null for its JSON, it takes back the attempt's chunks so far.
    CHUNK = "chunk"
    REPLY = "reply"
    #: The attempt has been cancelled, or is on a thread, which nothing can cancel.
    STOPPING = "stopping"
    #: It cannot be cancelled, since a tool is holding up the event loop.
    BLOCKED = "blocked"


def written(kind: Frame, *fields: object) -> bytes:
    return dumps([kind, *fields]).encode() + b"\n"


class Reader:
    def __init__(self) -> None:
        self._begun: list[bytes] = []

    def feed(self, data: bytes) -> list[list[Any]]:
        """The frames that `data` completes."""
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0], self._begun = b"".join([*self._begun, lines[0]]), []
        self._begun.append(rest)
        return list(map(json.loads, lines))
