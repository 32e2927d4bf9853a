"""`protocol: mcp`: call a tool over streamable HTTP, with the SDK's client.

A worker keeps one session for all its calls to an agent.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import Client

from reach_routing.fleet.discovery import Listing, printable
from reach_routing.model.cards import Card
from reach_routing.model.outcomes import HALF_A_CHARACTER, Kind, Outcome
from reach_tasks.protocols.call import AgentRequest, Call, Failed, Protocol, card_headers
from reach_tasks.protocols.mcp.failures import is_from_the_tool, outcome_of
from reach_tasks.protocols.mcp.listing import list_tools
from reach_tasks.protocols.mcp.session import Session
from reach_tasks.protocols.mcp.wire import Notes, current_notes
from reach_tasks.telemetry import tracing

T = TypeVar("T")

for _name in ("mcp", "client"):  # with no handler, the SDK's logs would print tracebacks under a command's own message
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Adapter(Protocol):
    def __init__(self) -> None:
        self._is_worker, self._sessions = False, dict[str, Session]()

    def prepare(self, card: Card) -> None:
        super().prepare(card)
        self._is_worker = True

    def discover(self, outgoing: AgentRequest) -> Listing:
        return self._run(Notes(outgoing), list_tools, keep=self._is_worker)

    def __call__(self, call: Call) -> Outcome:
        meta: Any = tracing.headers(call.traceparent) | ({"reach": about} if (about := call.upload_url()) else {})
        notes, params = Notes(call, call.headers()), call.with_files(call.params)
        result = self._run(notes, lambda client: client.call_tool(call.remote_name, params, meta=meta), keep=True)
        text = "\n".join(block.text for block in result.content if block.type == "text")
        if result.is_error:
            # The SDK also sends this for an exception, which may have come after the tool had acted.
            cause = printable(text, 500) or "the tool failed"
            return Outcome(Kind.REFUSED, cause=cause, is_no=True, ends_step=call.is_once)
        warnings = (HALF_A_CHARACTER,) if notes.had_half_a_character else ()
        if result.structured_content is not None:
            return Outcome(Kind.SUCCESS, result=result.structured_content, warnings=warnings)
        blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
        is_text = all(block.type == "text" for block in result.content)
        return Outcome(
            Kind.SUCCESS, result={"text": text} | ({} if is_text else {"content": blocks}), warnings=warnings
        )

    def _run(self, notes: Notes, action: Callable[[Client], Awaitable[T]], *, keep: bool) -> T:
        return notes.outgoing.complete(self._in_session(notes, card_headers(notes.outgoing.card), action, keep))

    async def _in_session(
        self, notes: Notes, headers: dict[str, str], action: Callable[[Client], Awaitable[T]], keep: bool
    ) -> T:
        current_notes.set(notes)
        may_renew = keep
        while True:
            session = self._shared(notes.outgoing, headers) if keep else Session(notes.outgoing, headers)
            try:
                return await session.use(action)
            except Failed:
                raise
            except Exception as error:
                # A server that has restarted knows neither the session nor, perhaps, the version agreed in it.
                is_stale = notes.status in (400, 404) and not notes.taken and not is_from_the_tool(error)
                if is_stale or session.holder.done():
                    session.retire()
                if not (is_stale and may_renew):
                    raise Failed(outcome_of(error, notes)) from None
                may_renew = False
            finally:
                if not keep:
                    session.retire()
                    await asyncio.wait([session.holder], timeout=1)

    def _shared(self, outgoing: AgentRequest, headers: dict[str, str]) -> Session:
        session = self._sessions.get(outgoing.card.agent_id)
        if session and session.key != (outgoing.card.endpoint, headers):
            session.retire()
        if not session or session.is_retired:
            session = self._sessions[outgoing.card.agent_id] = Session(outgoing, headers)
        return session
