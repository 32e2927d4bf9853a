"""`protocol: mcp`: call a tool over streamable HTTP or stdio, with the SDK's client.

A worker keeps one session for all its calls to an agent.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError

from reach_routing.common.errors import ReachError
from reach_routing.fleet.discovery import Listing, printable
from reach_routing.model import tool_results
from reach_routing.model.cards import Card
from reach_routing.model.outcomes import HALF_A_CHARACTER, Kind, Outcome
from reach_tasks import event_loop
from reach_tasks.protocols.call import AgentRequest, Call, Failed, Protocol, agent_request, card_headers
from reach_tasks.protocols.mcp.failures import is_from_the_tool, outcome_of
from reach_tasks.protocols.mcp.http_transport import Exchange, current_exchange
from reach_tasks.protocols.mcp.listing import list_tools
from reach_tasks.protocols.mcp.session import HttpSession, Session, StdioSession
from reach_tasks.protocols.mcp.stdio import Command
from reach_tasks.telemetry import tracing
from reach_tasks.telemetry.logs import log

T = TypeVar("T")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 30.0
#: How early the event loop may run a timer.
_TIMER_SLACK_S = 0.01

for _name in ("mcp", "client"):  # with no handler, the SDK's logs would print tracebacks under a command's own message
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Adapter(Protocol):
    def __init__(self) -> None:
        self._is_worker, self._sessions = False, dict[str, Session]()
        self._commands: dict[str, Command] = {}
        self._restarters: list[asyncio.Task[None]] = []

    def start(self, card: Card, command: Command) -> None:
        """Run this agent's stdio server for as long as the process lives."""
        self._is_worker, self._commands[card.agent_id] = True, command

        async def first_start() -> None:
            session = self._shared(outgoing := agent_request(card), {})
            await session.client()
            self._restarters.append(asyncio.create_task(self._keep_running(outgoing, session)))

        try:
            event_loop.complete(first_start())
        except Failed as failed:
            raise ReachError("invalid_agent", f"{card.agent_id}: {failed.outcome.cause}") from None

    async def _keep_running(self, outgoing: AgentRequest, session: Session) -> None:
        """Restarts the server with backoff. A call that arrives during the backoff starts it at once."""
        pause_s = _FIRST_PAUSE_S
        while True:
            began = time.monotonic()
            await asyncio.wait([session.task])
            has_lasted = time.monotonic() > began + _LONGEST_PAUSE_S
            pause_s = _FIRST_PAUSE_S if has_lasted else min(2 * pause_s, _LONGEST_PAUSE_S)
            await asyncio.sleep(pause_s)
            if (session := self._sessions[outgoing.card.agent_id]).key[0]:  # its card now has an endpoint
                return
            session = self._shared(outgoing, {})

    def _command(self, card: Card) -> Command:
        if card.agent_id not in self._commands:
            how = f"`reach worker {card.worker_arguments}`"
            raise ReachError("invalid_settings", f"{card.agent_id} is a stdio MCP server, which only {how} can start")
        return self._commands[card.agent_id]

    def prepare(self, card: Card) -> None:
        super().prepare(card)
        if card.stdio:
            self._command(card)
        self._is_worker = True

    def discover(self, outgoing: AgentRequest) -> Listing:
        return self._run(Exchange(outgoing), list_tools, keep=self._is_worker)

    def __call__(self, call: Call) -> Outcome:
        meta: Any = tracing.headers(call.traceparent) | ({"reach": about} if (about := call.upload_url()) else {})
        exchange, params = Exchange(call, call.headers()), call.with_files(call.params)
        result = self._run(exchange, lambda client: client.call_tool(call.remote_name, params, meta=meta), keep=True)
        if result.is_error:
            # The SDK also sends this for an exception, which may have come after the tool had acted.
            cause = printable(tool_results.text_of(exchange.blocks), 500) or "the tool failed"
            if kinds := [str(block.get("type")) for block in exchange.blocks if not tool_results.is_text(block)]:
                cause += f" (an error keeps only text; it also had: {printable(', '.join(kinds), 100)})"
            return Outcome(Kind.REFUSED, cause=cause, is_no=True, ends_step=call.is_once)
        warnings = (HALF_A_CHARACTER,) if exchange.had_lone_surrogate else ()
        return Outcome(
            Kind.SUCCESS, result=tool_results.joined(result.structured_content, exchange.blocks), warnings=warnings
        )

    def _run(self, exchange: Exchange, action: Callable[[Client], Awaitable[T]], *, keep: bool) -> T:
        if (card := exchange.outgoing.card).stdio:
            self._command(card)
        return exchange.outgoing.complete(self._in_session(exchange, card_headers(card), action, keep))

    async def _in_session(
        self, exchange: Exchange, headers: dict[str, str], action: Callable[[Client], Awaitable[T]], keep: bool
    ) -> T:
        current_exchange.set(exchange)
        may_renew = keep
        while True:
            session = self._shared(exchange.outgoing, headers) if keep else HttpSession(exchange.outgoing, headers)
            try:
                return await session.use(action)
            except Failed:
                raise
            except asyncio.CancelledError:
                if _is_stuck(exchange):
                    log.warning("its MCP server timed out, and is restarted", agent_id=exchange.outgoing.card.agent_id)
                    session.close_when_unused()
                raise
            except Exception as error:
                is_stale = _is_stale(exchange, error)
                if is_stale or session.task.done():
                    session.close_when_unused()
                if not (is_stale and may_renew):
                    raise Failed(outcome_of(error, exchange)) from None
                may_renew = False
            finally:
                if not keep:
                    session.close_when_unused()
                    await asyncio.wait([session.task], timeout=1)

    def _shared(self, outgoing: AgentRequest, headers: dict[str, str]) -> Session:
        session = self._sessions.get(outgoing.card.agent_id)
        if session and session.key != (outgoing.card.endpoint, headers):
            session.close_when_unused()
        if not session or session.is_closing:
            card = outgoing.card
            session = StdioSession(outgoing, self._command(card)) if card.stdio else HttpSession(outgoing, headers)
            self._sessions[card.agent_id] = session
        return session


def _is_stale(exchange: Exchange, error: Exception) -> bool:
    """The session had ended before the request, which the server therefore never acted on."""
    if exchange.delivered:
        return False
    if exchange.outgoing.card.stdio:
        return isinstance(error, ConnectionClosedError)
    # A server that has restarted knows neither the session nor, perhaps, the version agreed in it.
    return exchange.status in (400, 404) and not is_from_the_tool(error)


def _is_stuck(exchange: Exchange) -> bool:
    """A stdio server has let a call time out. A listing does not count, since it may wait behind a long call."""
    call = exchange.outgoing
    has_timed_out = time.monotonic() + _TIMER_SLACK_S >= (call.ends or 0)
    return isinstance(call, Call) and call.card.stdio and exchange.delivered > 0 and has_timed_out
