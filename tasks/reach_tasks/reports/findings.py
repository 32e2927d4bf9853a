"""One line of `reach doctor`."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class Finding:
    level: Literal["ok", "warning", "problem"]
    subject: str
    cause: str
    #: A command.
    fix: str | None = None
