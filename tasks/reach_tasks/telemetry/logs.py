"""Structured logs: one JSON object a line, with ids and never a payload."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from functools import partialmethod
from typing import Any

from pydantic_core import to_json

from reach_tasks.settings import settings


class _Log:
    """Reach's own logger. It leaves the settings of `logging` to the user's program, and is silent in a producer."""

    level = logging.CRITICAL

    def _write(self, level: int, name: str, event: str, /, **fields: object) -> None:
        if level >= self.level:
            line = to_json(fields | {"event": event, "level": name, "timestamp": datetime.now(UTC)}, fallback=repr)
            sys.stderr.write(f"{line.decode()}\n")  # in one piece, since threads and processes share it

    info = partialmethod(_write, logging.INFO, "info")
    warning = partialmethod(_write, logging.WARNING, "warning")
    error = partialmethod(_write, logging.ERROR, "error")


log = _Log()


def frames(error: BaseException) -> dict[str, Any]:
    """An exception without its message, which may quote params."""
    places = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
    return {"exception": type(error).__name__, "frames": places[-12:]}


class _LibraryHandler(logging.Handler):
    """Passes on the warnings of Celery and other libraries."""

    #: These quote the message that they complain about, which for a task sent by name holds its params.
    _QUOTING = (
        "Received unregistered task",
        "Received and deleted unknown message",
        "Can't decode message",
        "Received invalid task",
    )

    def emit(self, record: logging.LogRecord) -> None:
        quoting = str(record.msg).lstrip().startswith(self._QUOTING)
        text = "dropped a message that is not one of Reach's" if quoting else record.getMessage().strip()
        cause = frames(record.exc_info[1]) if record.exc_info and record.exc_info[1] else {}
        (log.error if record.levelno >= logging.ERROR else log.warning)(text, logger=record.name, **cause)


def start_logging() -> None:
    """For Reach's own processes."""
    log.level = logging.getLevelNamesMapping()[settings().log_level]
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)
