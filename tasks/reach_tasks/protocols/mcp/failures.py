"""What the SDK's errors mean for an attempt."""

import json
from dataclasses import replace

import httpx2
import mcp_types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import KNOWN_PROTOCOL_VERSIONS

from reach_routing.fleet.discovery import printable
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks.protocols.call import Failed
from reach_tasks.protocols.mcp.http_transport import Exchange


def is_from_the_tool(error: BaseException) -> bool:
    """A tool that asks its caller for input gets this error, as an HTTP 400, when it may be halfway through."""
    return isinstance(error, MCPError) and error.code == mcp_types.MISSING_REQUIRED_CLIENT_CAPABILITY


def outcome_of(error: BaseException, exchange: Exchange) -> Outcome:
    if is_from_the_tool(error):
        return Outcome(
            Kind.REFUSED, cause="the tool asked for elicitation, sampling or roots, which Reach does not give"
        )
    if exchange.failure:
        return replace(exchange.failure, did_not_happen=not exchange.delivered)
    if isinstance(error, ConnectionClosedError | httpx2.TransportError):
        return outcomes.unreachable("the connection was dropped", connected=exchange.delivered > 0)
    if not isinstance(error, MCPError) or error.code == mcp_types.PARSE_ERROR:  # these would quote the reply
        return outcomes.invalid("the reply is not MCP")
    cause = f"MCP error {error.code}: {printable(error.message, 500)}"
    if error.code == mcp_types.INVALID_PARAMS:
        return Outcome(Kind.REFUSED, cause=cause, did_not_happen=exchange.delivered <= 1)
    is_broken = error.code in (mcp_types.INVALID_REQUEST, mcp_types.METHOD_NOT_FOUND)
    return Outcome(Kind.FINAL if is_broken else Kind.RETRYABLE, cause=cause)


def not_connected(error: BaseException, exchange: Exchange, limit_s: int) -> Outcome:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Failed):
        return error.outcome
    ours = f"Reach speaks {KNOWN_PROTOCOL_VERSIONS[0]} to {KNOWN_PROTOCOL_VERSIONS[-1]}"
    if isinstance(error, MCPError) and error.code == mcp_types.UNSUPPORTED_PROTOCOL_VERSION:
        theirs = error.data.get("supported") if isinstance(error.data, dict) else None
        outcome = outcomes.invalid(f"it speaks MCP {json.dumps(theirs)[:200]}; {ours}", "agent_failed")
    elif isinstance(error, RuntimeError) and "protocol version" in str(error):
        outcome = outcomes.invalid(
            f"it speaks MCP {printable(str(error).rpartition(': ')[2], 40)}; {ours}", "agent_failed"
        )
    elif isinstance(error, TimeoutError):
        outcome = outcomes.unreachable(f"no session within {limit_s} s", connected=False)
    else:
        outcome = outcome_of(error, exchange)
    return replace(outcome, did_not_happen=True)
