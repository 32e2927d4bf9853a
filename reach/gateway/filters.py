"""The filter for tasks, read from a query."""

from typing import Annotated

from fastapi import Depends, Query, Request

from reach.gateway.guard import Anyone
from reach_routing.common.errors import ReachError
from reach_tasks.ledger.filters import Filter, Moment

When = Annotated[str | None, Query(description="So long ago, such as `2h`, or a time, such as `2027-01-31T09:00Z`.")]
MsAgo = Annotated[int | None, Query(ge=0, le=10**13, description="The same, as milliseconds ago.")]


async def _wanted(
    caller: Anyone,
    request: Request,
    status: str | None = None,
    agent: str | None = None,
    agent_version: str | None = None,
    capability: str | None = None,
    tenant: str | None = None,
    session: str | None = None,
    trace: str | None = None,
    since: When = None,
    since_ms: MsAgo = None,
    until: When = None,
    until_ms: MsAgo = None,
) -> Filter:
    given = request.query_params.items()
    return Filter(
        status=status,
        agent=agent,
        agent_version=agent_version,
        capability=capability,
        tenant=tenant,
        session=session,
        trace=trace,
        metadata={name.removeprefix("metadata."): value for name, value in given if name.startswith("metadata.")},
        since=_moment("since", since, since_ms),
        until=_moment("until", until, until_ms),
        owner=None if caller.sees_all else caller.owner,
    )


def _moment(name: str, text: str | None, ago_ms: int | None) -> Moment | None:
    if text is None:
        return None if ago_ms is None else Moment(ago_ms)
    if ago_ms is not None:
        raise ReachError("invalid_query", f"give {name} or {name}_ms, not both")
    return Moment.read(text, name)


Wanted = Annotated[Filter, Depends(_wanted)]
