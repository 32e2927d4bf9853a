"""The way to Redis from an event loop. All the calls of a script that are ready together are one run of it."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hiredis
import redis
import redis.asyncio
from pydantic_core import from_json
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError

from reach_routing.common.errors import StoreUnavailable
from reach_routing.common.payload import Object
from reach_tasks.ledger import location
from reach_tasks.ledger.redis_errors import ScriptFailed, for_caller
from reach_tasks.ledger.scripts import Command, script
from reach_tasks.settings import settings

TIMEOUT_S = 1.5
#: While Redis serves one batch, this process works on the replies to the other.
_SENDERS = 2
#: A run of a script is kept to a few milliseconds.
_MOST_CALLS, _MOST_BYTES = 40, 1024 * 1024


@dataclass(slots=True)
class _Request:
    #: A script's name and the words of one call of it; or with no name, plain commands.
    script: str | None
    words: Sequence[Any]
    answer: "asyncio.Future[Any]"


class Batcher:
    """For one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._pool = loop, new_pool()
        self._waiting: deque[_Request] = deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._is_sender_due, self._answered_at = False, 0.0
        self._idle: list[Any] = []

    def call(self, name: str, words: Sequence[Any]) -> "asyncio.Future[Object]":
        return self._ask(name, words)

    def exchange(self, commands: Sequence[Command]) -> "asyncio.Future[list[Any]]":
        return self._ask(None, commands)

    async def exchange_apart(self, commands: Sequence[Command], blocks_s: float = 0) -> list[Any]:
        """On a socket of its own, for commands that block. Cancelling this closes the socket."""
        replies = await self._round_trip(commands, TIMEOUT_S + blocks_s)
        if refusal := _refusal_in(replies):
            raise refusal
        return replies

    def _ask(self, name: str | None, words: Sequence[Any]) -> "asyncio.Future[Any]":
        answer = self._loop.create_future()
        self._waiting.append(_Request(name, words, answer))
        if not self._is_sender_due and len(self._senders) < _SENDERS:
            self._is_sender_due = True  # it starts after whatever else is ready now, and so takes those calls too
            self._senders.add(self._loop.create_task(self._send_all()))
        return answer

    async def _send_all(self) -> None:
        self._is_sender_due = False
        try:
            while self._waiting:
                await self._send(self._next_batches())
        finally:
            self._senders.discard(asyncio.current_task())

    def _next_batches(self) -> list[list[_Request]]:
        batches: dict[object, list[_Request]] = {}
        size = count = 0
        while self._waiting and size < _MOST_BYTES and count < _MOST_CALLS:
            request = self._waiting.popleft()
            batches.setdefault(request.script or id(request), []).append(request)
            if request.script:
                size += sum(len(word) for word in request.words if not isinstance(word, int))
            count += 1
        return list(batches.values())

    async def _send(self, batches: list[list[_Request]], load: bool = False) -> None:
        commands = [_commands_of(batch, load) for batch in batches]
        try:
            replies = await self._round_trip([command for each in commands for command in each], TIMEOUT_S)
        except Exception as error:
            self._fail(batches, error)
            return
        unloaded = []
        for batch, each in zip(batches, commands, strict=True):
            own, replies = replies[: len(each)], replies[len(each) :]
            refusal = _refusal_in(own)
            if isinstance(refusal, NoScriptError) and batch[0].script and not load:
                unloaded.append(batch)
            else:
                _answer(batch, own, refusal)
        if unloaded:
            await self._send(unloaded, load=True)

    def _fail(self, batches: list[list[_Request]], error: Exception) -> None:
        for batch in batches:
            _answer(batch, [], error)
        if isinstance(error, StoreUnavailable) and time.monotonic() > self._answered_at + TIMEOUT_S:
            unsent, self._waiting = list(self._waiting), deque()  # or each batch would wait out a timeout of its own
            _answer(unsent, [], StoreUnavailable(*error.args))

    async def _round_trip(self, commands: Sequence[Command], timeout_s: float) -> list[Any]:
        socket, sent = None, False
        try:
            async with asyncio.timeout(None) as limit:
                watch = _Watch(self._loop, limit, timeout_s)
                try:
                    socket = await self._take_socket()
                    sent = True
                    await socket.send_packed_command([b"".join(_pack(commands))], check_health=False)
                    replies = [await _read(socket) for _ in commands]
                finally:
                    watch.stop()
        except BaseException as error:
            is_silent = isinstance(error, TimeoutError)
            await self._discard([socket] if socket else [], with_the_idle=is_silent)
            raise for_caller(redis.TimeoutError("no answer") if is_silent else error, sent=sent) from None
        self._idle.append(socket)
        self._answered_at = time.monotonic()
        return replies

    async def _take_socket(self) -> Any:
        while self._idle:
            socket = self._idle.pop()
            if not socket._reader.at_eof():  # Redis has not hung up meanwhile
                return socket
            await self._discard([socket], with_the_idle=False)
        return await self._pool.get_connection()

    async def _discard(self, sockets: list[Any], *, with_the_idle: bool) -> None:
        """Where one socket has gone silent, as behind a firewall that forgot it, the idle ones have too."""
        if with_the_idle:
            sockets, self._idle = [*sockets, *self._idle], []
        for socket in sockets:
            await socket.disconnect(nowait=True)
            await self._pool.release(socket)


class _Watch:
    """A timeout that gives a reply one more turn of the loop, which may have been too busy to read it."""

    def __init__(self, loop: asyncio.AbstractEventLoop, limit: asyncio.Timeout, seconds: float) -> None:
        self._timer = loop.call_later(seconds, lambda: limit.reschedule(loop.time() + 0.05))

    def stop(self) -> None:
        self._timer.cancel()


def new_pool() -> Any:
    options: dict[str, Any] = location.connection_options() | {"retry": Retry(NoBackoff(), 0), "protocol": 2}
    options |= {"socket_timeout": None, "socket_connect_timeout": None, "max_connections": 100_000}
    if blocking := options.get("connection_class"):
        options["connection_class"] = getattr(redis.asyncio.connection, blocking.__name__)
    if not location.uses_sentinel():
        return redis.asyncio.ConnectionPool(**options)
    options = {name: value for name, value in options.items() if name not in ("host", "port")}
    sentinels = location.sentinel_options() | {"retry": Retry(NoBackoff(), 0), "protocol": 2}
    sentinel = Sentinel(location.sentinel_addresses(), sentinel_kwargs=sentinels, **options)
    return sentinel.master_for(settings().sentinel_master).connection_pool


def _pack(commands: Sequence[Command]) -> list[bytes]:
    return [hiredis.pack_command(command) for command in commands]


async def _read(socket: Any) -> Any:
    try:
        return await socket.read_response(disconnect_on_error=False)
    except redis.ResponseError as refusal:
        return refusal


def _commands_of(batch: list[_Request], load: bool) -> Sequence[Command]:
    if not (name := batch[0].script):
        return batch[0].words
    run = ("EVALSHA", script(name).sha, 0, *(word for request in batch for word in request.words))
    return [("SCRIPT", "LOAD", script(name).source), run] if load else [run]


def _refusal_in(replies: list[Any]) -> BaseException | None:
    return next((for_caller(each, sent=True) for each in replies if isinstance(each, redis.ResponseError)), None)


def _answer(batch: list[_Request], replies: list[Any], error: BaseException | None) -> None:
    for place, request in enumerate(batch):
        if error:
            request.answer.set_exception(error)
        elif not request.script:
            request.answer.set_result(replies)
        elif "failed" in (reply := from_json(replies[-1][place], cache_strings="keys")):
            request.answer.set_exception(for_caller(ScriptFailed(reply["failed"]), sent=True))
        else:
            request.answer.set_result(reply)
