"""Structured logs: one JSON object a line, with ids and never a payload."""

import logging
import sys
import traceback
from typing import Any

import structlog
from pydantic_core import to_json

from reach_tasks.settings import settings


def _render(logger: object, level: str, event: Any) -> str:
    return to_json(event, fallback=repr).decode()


_STAMP: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso")]


class _Log:
    """Reach's own logger. It leaves structlog's global settings to the user's program, and is silent in a producer."""

    def __init__(self) -> None:
        self.open(logging.CRITICAL)

    def open(self, level: int) -> None:
        wrapper = structlog.make_filtering_bound_logger(level)
        bound = wrapper(structlog.WriteLogger(sys.stderr), [*_STAMP, _render], {})  # type: ignore[call-arg]
        self.info, self.warning, self.error = bound.info, bound.warning, bound.error


log = _Log()


def frames(error: BaseException) -> dict[str, Any]:
    """An exception without its message, which may quote params."""
    places = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
    return {"exception": type(error).__name__, "frames": places[-12:]}


class _Foreign(logging.Handler):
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
    log.open(logging.getLevelNamesMapping()[settings().log_level])
    logging.basicConfig(level=logging.WARNING, handlers=[_Foreign()], force=True)
