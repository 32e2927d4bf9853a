"""A query parameter that a route would ignore is refused, so that a mistyped filter never gives the whole list."""

from collections.abc import Iterator

from fastapi import Request
from fastapi.dependencies.models import Dependant

from reach_routing.common.errors import ReachError, suggest

#: These filter nothing, and clients send them empty to mean the first page or the default version.
_MAY_BE_EMPTY = ("cursor", "A2A-Version")


async def check_query(request: Request) -> None:
    for name in request.query_params:
        known, values = set(_declared(request.scope["route"].dependant)), request.query_params.getlist(name)
        is_metadata = name.startswith("metadata.") and "agent_version" in known  # on a route that takes a filter
        if name not in known and not is_metadata:
            hint = suggest(name, known) or "; this route takes none"
            raise ReachError("invalid_query", f"unknown query parameter {name[:100]!r}{hint}")
        if len(values) > 1:
            raise ReachError("invalid_query", f"the query parameter {name!r} is repeated; it takes one value")
        if not values[0].strip() and name not in _MAY_BE_EMPTY and not is_metadata:
            raise ReachError("invalid_query", f"the query parameter {name!r} is empty; give a value, or leave it out")


def _declared(dependant: Dependant) -> Iterator[str]:
    yield from (param.alias for param in dependant.query_params)
    for each in dependant.dependencies:
        yield from _declared(each)
