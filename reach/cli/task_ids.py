"""A task's id on the command line, whole or by a prefix that no other task has."""

import re
from typing import Annotated

import typer

from reach_routing.common.errors import ReachError

_SHORTEST = 4
_is_uuid = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
_HELP = "Its id, or the start of it."


def _whole(given: str | None, *, to_change: bool) -> str | None:
    """Expands a prefix to a whole id. One that matches no task is returned as it is, for the command to report."""
    from reach_tasks.ledger import open_ledger

    if not given or len(given) < _SHORTEST or not given.isprintable() or _is_uuid(given):
        return given
    found, searched_all = open_ledger().search.ids_starting(given)
    if found == [given] or (not found and searched_all):
        return given
    if len(found) > 1:
        some = ", ".join(found[:5]) + (", …" if len(found) > 5 else "")
        raise ReachError("invalid_params", f"{given} is ambiguous: it starts the ids {some}")
    if not found or (to_change and not searched_all):
        raise ReachError(
            "task_not_found", f"no task has the id {given}, and there are too many to search; give it whole"
        )
    if to_change and not _is_uuid(found[0]):  # `order-1`, which has expired, does not mean `order-12`
        raise ReachError("task_not_found", f"no task has the id {given}; if you mean {found[0]}, give it whole")
    return found[0]


def _to_read(given: str | None) -> str | None:
    return _whole(given, to_change=False)


def _to_change(given: str | None) -> str | None:
    return _whole(given, to_change=True)


TaskToRead = Annotated[str, typer.Argument(callback=_to_read, help=_HELP)]
TaskToChange = Annotated[str, typer.Argument(callback=_to_change, help=_HELP)]
OptionalTaskToChange = Annotated[str | None, typer.Argument(callback=_to_change, help=_HELP)]
