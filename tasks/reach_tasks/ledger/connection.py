"""The connection to Redis. Every outage leaves here as `store_unavailable`, within two seconds of its last answer.

A thread blocks on a socket here. A greenlet of `event_loop` waits on its loop's `Batcher` instead.
"""

import asyncio
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import redis
from pydantic_core import from_json
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError
from redis.retry import Retry
from redis.sentinel import Sentinel

from reach_routing.common.errors import StoreUnavailable
from reach_routing.common.payload import Object
from reach_tasks import event_loop
from reach_tasks.ledger import fitness, location
from reach_tasks.ledger.batching import TIMEOUT_S, Batcher
from reach_tasks.ledger.redis_errors import for_caller
from reach_tasks.ledger.scripts import Command, ScriptCall, script
from reach_tasks.settings import settings

#: A socket that stays silent for this long is given up, even while Redis answers on others.
_LONGEST_SILENCE_S = 6
#: With all of these in use, callers queue, and the next free socket takes all their commands in one round trip.
_SHARED_SOCKETS, _MOST_TOGETHER = 4, 100
#: A socket that answered this recently is not checked first; no Redis restarts so quickly.
_FRESH_S = 0.01


@dataclass(eq=False)
class _Request:
    commands: tuple[Command, ...]
    replies: list[Any] | None = None
    error: BaseException | None = None
    #: Released when the request has been answered, or when it is its caller's turn to send.
    woken: threading.Lock = field(default_factory=threading.Lock)

    def result(self) -> list[Any]:
        if self.error:
            raise self.error
        return self.replies or []


class Connection:
    def __init__(self) -> None:
        self._reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._idle: list[tuple[Any, float]] = []
        self._batchers: dict[asyncio.AbstractEventLoop, Batcher] = {}
        self._waiting: deque[_Request] = deque()
        self._lock, self._checking, self._senders = threading.Lock(), threading.Lock(), 0
        self._is_checked, self._answered_at, self._failed_check = False, 0.0, (0.0, StoreUnavailable())

    @cached_property
    def unchecked_client(self) -> redis.Redis:
        no_retry: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "protocol": 2}
        options = location.connection_options() | no_retry
        options |= {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": 1, "max_connections": 100_000}
        if not location.uses_sentinel():
            return redis.Redis(connection_pool=redis.ConnectionPool(**options))
        options = {name: value for name, value in options.items() if name not in ("host", "port")}
        sentinels = location.sentinel_options() | no_retry
        master: redis.Redis = Sentinel(location.sentinel_addresses(), sentinel_kwargs=sentinels, **options).master_for(
            settings().sentinel_master
        )
        return master

    def client(self) -> redis.Redis:
        """Once its server has proved fit to hold accepted tasks."""
        if not self._is_checked:
            asked_at = time.monotonic()
            with self._checking:
                if self._failed_check[0] > asked_at:  # or each caller would wait out a timeout of its own
                    raise StoreUnavailable(*self._failed_check[1].args)
                try:
                    if not self._is_checked:
                        fitness.check(self.unchecked_client)
                except StoreUnavailable as error:
                    self._failed_check = time.monotonic(), error
                    raise
                self._is_checked, self._answered_at = True, time.monotonic()
        return self.unchecked_client

    def disconnect(self) -> None:
        if "unchecked_client" in vars(self):
            self.unchecked_client.connection_pool.disconnect()
        self._reset()

    def run(
        self, name: str, args: object, blobs: Sequence[str | bytes] = (), *, before: Command = (), apart: bool = False
    ) -> Object:
        """Run the script `lua/NAME.lua`. `before` is a command to send ahead of it, in the same round trip."""
        if not (before or apart) and event_loop.is_on_loop():
            return event_loop.wait(self._batcher().call(name, ScriptCall(args, blobs).words()))
        return self.run_many(name, [ScriptCall(args, blobs)], before=before, apart=apart)[0]

    def run_many(
        self, name: str, calls: Sequence[ScriptCall], *, before: Command = (), apart: bool = False
    ) -> list[Object]:
        """One run of the script serves them all, in order. Where it broke on one, that reply has `failed`."""
        run = ("EVALSHA", script(name).sha, 0, *(word for call in calls for word in call.words()))
        commands = (before, run) if before else (run,)
        try:
            replies = self.exchange(*commands, apart=apart)
        except NoScriptError:
            replies = self.exchange(("SCRIPT", "LOAD", script(name).source), *commands, apart=apart)
        return [from_json(text, cache_strings="keys") for text in replies[-1]]

    def ask(self, *command: Any) -> Any:
        return self.exchange(command)[0]

    def exchange(self, *commands: Command, apart: bool = False) -> list[Any]:
        """Send commands together and give their replies. `apart` is for those that block, and for heartbeats."""
        if not commands:
            return []
        if event_loop.is_on_loop():
            batcher = self._batcher()
            if apart:
                return event_loop.complete(batcher.exchange_apart(commands))
            return event_loop.wait(batcher.exchange(commands))
        request = _Request(commands)
        if apart:
            self._send([request], patient=False)
        elif self._await_turn(request):
            self._send_with_others(request)
        return request.result()

    def block(self, command: Command, seconds: float) -> "asyncio.Task[list[Any]]":
        """From a greenlet: start a command that blocks for up to `seconds`. Cancelling the task ends it."""
        return asyncio.get_running_loop().create_task(self._batcher().exchange_apart([command], seconds))

    def _batcher(self) -> Batcher:
        loop = asyncio.get_running_loop()
        if loop not in self._batchers:
            event_loop.in_thread(self.client)
            self._batchers = {each: batcher for each, batcher in self._batchers.items() if not each.is_closed()}
        if loop not in self._batchers:
            self._batchers[loop] = Batcher(loop)
        return self._batchers[loop]

    def _await_turn(self, request: _Request) -> bool:
        """False if another caller has sent the request meanwhile."""
        with self._lock:
            if self._senders < _SHARED_SOCKETS:
                self._senders += 1
                return True
            request.woken.acquire()
            self._waiting.append(request)
        try:
            request.woken.acquire()
        except BaseException:  # an interrupt, or a greenlet's timeout
            with self._lock:
                is_waiting = request in self._waiting
                if is_waiting:
                    self._waiting.remove(request)
            if not is_waiting and request.woken.acquire() and request.replies is None and not request.error:
                self._pass_turn()
            raise
        return request.replies is None and request.error is None

    def _send_with_others(self, request: _Request) -> None:
        with self._lock:
            others = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MOST_TOGETHER))]
        try:
            self._send([request, *others], patient=True)
        finally:
            if isinstance(request.error, StoreUnavailable) and time.monotonic() > self._answered_at + TIMEOUT_S:
                others += self._refuse_waiting(request.error)
            for other in others:
                other.woken.release()
            self._pass_turn()

    def _refuse_waiting(self, cause: StoreUnavailable) -> list[_Request]:
        with self._lock:
            refused, self._waiting = list(self._waiting), deque()
        for each in refused:
            each.error = StoreUnavailable(*cause.args)
        return refused

    def _pass_turn(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().woken.release()
            else:
                self._senders -= 1

    def _send(self, requests: list[_Request], *, patient: bool) -> None:
        """Gives each request its replies or its error."""
        socket, sent = None, False
        try:
            socket = self._take_socket()
            sent, gives_up = True, time.monotonic() + (_LONGEST_SILENCE_S if patient else 0)
            commands = [command for request in requests for command in request.commands]
            socket.send_packed_command(socket.pack_commands(commands), check_health=False)
            for request in requests:
                replies = [self._read(socket, gives_up) for _ in request.commands]
                refusal = next((each for each in replies if isinstance(each, redis.ResponseError)), None)
                request.replies, request.error = replies, refusal and for_caller(refusal, sent=True)
        except BaseException as error:
            self._discard(socket, with_the_idle=isinstance(error, redis.TimeoutError))
            for request in requests:
                if request.replies is None:
                    is_ours = request is requests[0] or isinstance(error, Exception)
                    request.error = for_caller(error if is_ours else redis.ConnectionError("interrupted"), sent=sent)
        else:
            self._idle.append((socket, self._answered_at))

    def _read(self, socket: Any, gives_up: float) -> Any:
        """A timeout may only mean that this process was too busy to look, or that others' commands came first."""
        while True:
            try:
                reply = socket.read_response(disconnect_on_error=False)
            except redis.ResponseError as refusal:
                reply = refusal
            except redis.TimeoutError:
                if socket.can_read() or time.monotonic() < min(self._answered_at + TIMEOUT_S / 2, gives_up):
                    continue
                raise
            self._answered_at = time.monotonic()
            return reply

    def _take_socket(self) -> Any:
        try:
            socket, used_at = self._idle.pop()
        except IndexError:
            return self._new_socket()
        with suppress(redis.ConnectionError):  # Redis hung up while it was idle
            if time.monotonic() < used_at + _FRESH_S or not socket.can_read():
                return socket
        self._discard(socket, with_the_idle=False)
        return self._new_socket()

    def _new_socket(self) -> Any:
        pool, began = self.client().connection_pool, time.monotonic()
        try:
            return pool.get_connection()
        except redis.TimeoutError:
            if self._answered_at < began:
                raise
            return pool.get_connection()

    def _discard(self, socket: Any, *, with_the_idle: bool) -> None:
        """Where one socket has gone silent, as behind a firewall that forgot it, the idle ones have too."""
        sockets = [socket] if socket else []
        if with_the_idle:
            idle, self._idle = self._idle, []
            sockets += [each for each, _ in idle]
        for each in sockets:
            each.disconnect()
            self.unchecked_client.connection_pool.release(each)
        if with_the_idle:
            self.unchecked_client.connection_pool.disconnect(inuse_connections=False)
