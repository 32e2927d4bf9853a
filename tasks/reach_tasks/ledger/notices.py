"""Notices that a task has changed. An event loop has one socket for them, subscribed to just the tasks that it watches.

A notice is only a hint: it is the task's status, or `STREAMED`, and may be lost. So a watcher also looks by itself.
"""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import redis

from reach_tasks.ledger import keys
from reach_tasks.ledger.batching import TIMEOUT_S, new_pool
from reach_tasks.ledger.scripts import Command
from reach_tasks.single_flight import SingleFlight

LOOK_AGAIN_S, OUTAGE_PAUSE_S = 15, 1
_PING_S = 2
#: A watch that has not begun by then goes on without, and is woken once it has.
_SUBSCRIBE_S = 0.1


@dataclass(eq=False, slots=True)
class _Topic:
    watches: set["Watch"] = field(default_factory=set)
    is_subscribed: bool = False
    reads: SingleFlight = field(default_factory=SingleFlight)

    def wake(self, notice: str | None = None) -> None:
        self.reads = SingleFlight()  # a read that is under way may have missed this change
        for watch in self.watches:
            if notice is None or notice in watch.wanted:
                watch.wake()


class Watch:
    def __init__(self, topic: _Topic, wanted: Collection[str]) -> None:
        self._topic, self.wanted, self._changed = topic, wanted, asyncio.Event()

    @property
    def reads(self) -> SingleFlight:
        """Shared by all who watch this task."""
        return self._topic.reads

    def wake(self) -> None:
        self._changed.set()

    async def next_change(self, seconds: float = LOOK_AGAIN_S) -> None:
        """Returns at once if there has been one since the last call, and after `seconds` at the latest."""
        timer = asyncio.get_running_loop().call_later(seconds, self.wake)
        try:
            await self._changed.wait()
        finally:
            timer.cancel()
        self._changed.clear()


class Notices:
    def __init__(self) -> None:
        self._subscribers: dict[asyncio.AbstractEventLoop, _Subscriber] = {}

    @asynccontextmanager
    async def watching(self, task_id: str, wanted: Collection[str]) -> AsyncIterator[Watch]:
        """It is woken by each of the `wanted` notices from now on."""
        subscriber, channel = self._subscriber(), (keys.EVENTS + task_id).encode(errors="replace")
        topic = subscriber.topic(channel)
        topic.watches.add(watch := Watch(topic, wanted))
        try:
            if not topic.is_subscribed:
                await watch.next_change(_SUBSCRIBE_S)
            yield watch
        finally:
            topic.watches.remove(watch)
            if not topic.watches:
                subscriber.drop(channel)

    def wake_everyone(self) -> None:
        for topic in self._subscriber().topics.values():
            topic.wake()

    def _subscriber(self) -> "_Subscriber":
        loop = asyncio.get_running_loop()
        if loop not in self._subscribers:
            for closed in [each for each in list(self._subscribers) if each.is_closed()]:
                self._subscribers.pop(closed, None)
            self._subscribers[loop] = _Subscriber()
        return self._subscribers[loop]


class _Subscriber:
    """Its socket is open while something is watched, and for a moment after."""

    def __init__(self) -> None:
        self.topics: dict[bytes, _Topic] = {}
        self._pool = new_pool()
        self._unsent: list[Command] = []
        self._has_unsent = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def topic(self, channel: bytes) -> _Topic:
        if channel not in self.topics:
            self.topics[channel] = _Topic()
            self._send(("SUBSCRIBE", channel))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._stay_subscribed())
        return self.topics[channel]

    def drop(self, channel: bytes) -> None:
        del self.topics[channel]
        self._send(("UNSUBSCRIBE", channel))

    def _send(self, command: Command) -> None:
        self._unsent.append(command)
        self._has_unsent.set()

    async def _stay_subscribed(self) -> None:
        while self.topics:
            try:
                await self._listen()
            except (redis.RedisError, OSError):
                await asyncio.sleep(OUTAGE_PAUSE_S / 4)
            self._unsent.clear()

    async def _listen(self) -> None:
        async with asyncio.timeout(TIMEOUT_S):
            socket = await self._pool.get_connection()
        self._unsent = [("PING",), *(("SUBSCRIBE", channel) for channel in self.topics)]
        self._has_unsent.set()
        loop = asyncio.get_running_loop()
        sender = loop.create_task(self._send_all(socket))
        try:
            async with asyncio.timeout(_PING_S + TIMEOUT_S) as silence:
                while True:
                    reply = await socket.read_response()
                    if reply[0] == b"pong" or reply == b"PONG":
                        silence.reschedule(loop.time() + _PING_S + TIMEOUT_S)
                        if not self.topics:
                            return
                        loop.call_later(_PING_S, self._send, ("PING",))
                    elif topic := self.topics.get(reply[1]):
                        self._note(topic, reply)
        finally:
            sender.cancel()
            for topic in self.topics.values():
                topic.is_subscribed = False
            await socket.disconnect(nowait=True)
            await self._pool.release(socket)

    def _note(self, topic: _Topic, reply: list[Any]) -> None:
        if reply[0] == b"message":
            topic.wake(reply[2].decode())
        elif reply[0] == b"subscribe":  # until now, a notice may have been missed
            topic.is_subscribed = True
            topic.wake()

    async def _send_all(self, socket: Any) -> None:
        with suppress(redis.RedisError):  # the reading side finds out too
            while await self._has_unsent.wait():
                commands, self._unsent = self._unsent, []
                self._has_unsent.clear()
                await socket.send_packed_command(socket.pack_commands(commands), check_health=False)
