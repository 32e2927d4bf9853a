"""A stdio server: a child of the worker, with one JSON-RPC message to a line.

The SDK's own transport would let the server outlive a killed worker, read a reply of any size, and not say whether a
request was sent.
"""

import asyncio
import os
import re
import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import anyio
import mcp_types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from reach_routing.model import outcomes
from reach_tasks.protocols.call import Failed
from reach_tasks.protocols.http_transport import longest_reply, too_large
from reach_tasks.protocols.mcp.http_transport import Exchange, current_exchange
from reach_tasks.protocols.process_group import ProcessGroup

#: Once its stdin has closed, a server has this long to leave by itself.
_GRACE_S = 0.75
#: Beside the SDK's list: what `npx` and `uvx` need to find, fetch and run a server.
_INHERITED = re.compile(
    r"LANG|LC_\w+|TZ|TMPDIR|XDG_\w+|VIRTUAL_ENV|PYTHONPATH|NODE_PATH|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)"
    r"|NODE_EXTRA_CA_CERTS|NPM_CONFIG_(REGISTRY|CACHE)|UV_(DEFAULT_INDEX|INDEX_URL|CACHE_DIR)",
    re.I,
)
#: Finds the request id in a reply that cannot be parsed. SDKs write the id first or last.
_ID = re.compile(rb'^\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d+),\s*"(?!method)|"id":\s*(\d+)\s*\}\s*$')
_EDGE, _POLL_S = 64, 0.1


@dataclass(frozen=True)
class Command:
    """The command that starts a server. It only ever comes from the worker's command line, never from Redis."""

    words: list[str]
    variables: dict[str, str] = field(default_factory=dict, repr=False)

    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        return get_default_environment() | inherited | self.variables


@asynccontextmanager
async def started(command: Command, on_exit: Callable[[int], object]) -> AsyncIterator[tuple[Any, Any]]:
    """The streams for the SDK's client. `on_exit` is given the status of a server that ends by itself."""
    loop, pipe = asyncio.get_running_loop(), subprocess.PIPE
    try:
        group = ProcessGroup(command.words, grace_s=_GRACE_S, stdin=pipe, stdout=pipe, env=command.environment())
    except OSError as error:
        raise Failed(
            outcomes.unreachable(f"cannot run {command.words[0]}: {error.strerror}", connected=False)
        ) from None
    server = group.child
    try:
        stdout, replies = await loop.connect_read_pipe(_Replies, server.stdout)
        stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, server.stdin)

        async def watch() -> None:
            """Polls for the server's exit, since its children may keep the pipe open after that."""
            while (status := server.poll()) is None:
                await asyncio.sleep(_POLL_S)
            on_exit(status)
            await asyncio.sleep(_POLL_S)  # for its last replies
            stdout.close()

        watcher = loop.create_task(watch())
        try:
            yield replies.stream, _Requests(server, stdin, replies)
        finally:
            if replies.has_ended:
                await asyncio.wait([watcher], timeout=1)
            watcher.cancel()
            stdin.close()
            stdout.close()
    finally:
        group.close()
        loop.run_in_executor(None, group.wait)


class _Replies(asyncio.Protocol):
    def __init__(self) -> None:
        self._sink, self.stream = anyio.create_memory_object_stream[SessionMessage](float("inf"))
        #: By request id.
        self.awaited: dict[object, Exchange] = {}
        self.has_ended = False
        self._line, self._is_too_long = bytearray(), False

    def data_received(self, data: bytes) -> None:
        for piece in data.splitlines(keepends=True):
            self._line += piece
            if len(self._line) > longest_reply():
                self._is_too_long = True
                del self._line[_EDGE:-_EDGE]
            if piece.endswith(b"\n"):
                if (message := self._message(bytes(self._line))) and self._sink.statistics().open_receive_streams:
                    self._sink.send_nowait(SessionMessage(message))
                self._line, self._is_too_long = bytearray(), False

    def connection_lost(self, error: Exception | None) -> None:
        self.has_ended = True
        self._sink.close()

    def _message(self, line: bytes) -> mcp_types.JSONRPCMessage | None:
        """The JSON-RPC message on this line. None for any other line; many servers log to stdout."""
        found = _ID.search(line[:_EDGE] + b"..." + line[-_EDGE:])
        request_id = int(found[1] or found[2]) if found else None
        exchange = self.awaited.get(request_id)
        try:
            if not self._is_too_long:
                text = (exchange.without_lone_surrogates(line) if exchange else line).decode(errors="replace")
                message = mcp_types.jsonrpc_message_adapter.validate_json(text, by_name=False)
                if isinstance(message, mcp_types.JSONRPCResponse | mcp_types.JSONRPCError):
                    self.awaited.pop(message.id, None)
                return message
        except ValueError:
            pass
        if not exchange or b'"jsonrpc"' not in line:
            return None
        del self.awaited[request_id]
        exchange.failure = too_large() if self._is_too_long else None
        error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message="the reply cannot be read")
        return mcp_types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)


@dataclass
class _Requests:
    """The SDK sends from the task that makes the call, so that call's exchange is the current one."""

    server: "subprocess.Popen[bytes]"
    stdin: asyncio.WriteTransport
    replies: _Replies

    async def send(self, item: SessionMessage) -> None:
        if self.server.poll() is not None or self.stdin.is_closing() or self.replies.has_ended:
            raise anyio.BrokenResourceError
        match message := item.message:
            case mcp_types.JSONRPCRequest():
                exchange = self.replies.awaited[message.id] = current_exchange.get()
                exchange.delivered += 1
            case mcp_types.JSONRPCNotification(method="notifications/cancelled", params={"requestId": request_id}):
                self.replies.awaited.pop(request_id, None)
        self.stdin.write(message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None:
        self.stdin.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
