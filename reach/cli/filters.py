"""The options that choose tasks, for every command that takes them."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from reach_tasks.ledger.filters import Filter

_PANEL = "Filters"
_OPTIONS = {
    "status": "Such as FAILED or RUNNING.",
    "agent": "Only tasks that were routed to this agent.",
    "agent_version": "Only tasks that this version of an agent answered.",
    "capability": "Only tasks that ask for this capability or workflow, or have a step that does.",
    "tenant": "Only this tenant's.",
    "session": "Only those with this session id.",
    "trace": "Only those with this trace id.",
    "since": "From so long ago, such as 2h or 7d, or from a time, such as 2027-01-31 (UTC).",
    "until": "The same, for the end.",
}
_Metadata = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="May be given several times.", rich_help_panel=_PANEL)
]


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Turns the command's parameter `wanted` into these options. It is None if none of them is given."""
    options: dict[str, Any] = {
        name: Annotated[str | None, typer.Option(help=meaning, rich_help_panel=_PANEL)]
        for name, meaning in _OPTIONS.items()
    } | {"metadata": _Metadata}

    @wraps(command)
    def filtered(**given: Any) -> None:
        command(_filter({name: given.pop(name) for name in options}), **given)

    own = list(inspect.signature(command).parameters.values())[1:]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in options.items()
    ]
    vars(filtered)["__signature__"] = inspect.Signature(own + added)
    filtered.__annotations__ = {each.name: each.annotation for each in own + added}
    return filtered


def _filter(given: dict[str, Any]) -> "Filter | None":
    from reach_routing.common.errors import ReachError
    from reach_tasks.ledger.filters import Filter, Moment

    if not (given := {name: value for name, value in given.items() if value is not None}):
        return None
    metadata: dict[str, str] = {}
    for pair in given.get("metadata", ()):
        key, has_value, value = pair.partition("=")
        if not has_value or metadata.setdefault(key, value) != value:
            raise typer.BadParameter("give KEY=VALUE, and each key once", param_hint="--metadata")
    try:
        moments = {name: Moment.read(given[name], f"--{name}") for name in given.keys() & {"since", "until"}}
    except ReachError as error:
        raise typer.BadParameter(error.message) from None
    given.update(moments, metadata=metadata)
    return Filter(**given)
