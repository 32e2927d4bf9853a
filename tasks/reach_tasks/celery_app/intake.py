"""How a worker reads its queue: as many messages at once as it has free slots, and with no acks."""

from collections.abc import Callable
from queue import Empty
from time import monotonic
from typing import Any

from kombu.transport.redis import PRIORITY_STEPS
from pydantic_core import from_json

from reach_tasks.telemetry.logs import log

#: More would keep the event loop from its other work, and take a burst away from the other workers.
_MOST_AT_ONCE = 32
#: How long a read blocks. Longer saves an idle worker's CPU, and notices a silent Redis later.
_WAIT_S, _LENT_WAIT_S = 5, 0.25


class Intake:
    """Takes over the BRPOP of a kombu channel. `room` gives the free slots, and whether they are only lent ones."""

    def __init__(
        self, channel: Any, room: Callable[[], tuple[int, bool]], on_read: Callable[[int], None], first: list[str]
    ) -> None:
        """`first` names lists to read ahead of the queue's own."""
        self._first = first
        self._channel, self._room, self._on_read, self._queue = channel, room, on_read, ""
        channel.brpop_timeout = _WAIT_S
        channel._brpop_start, channel._brpop_read, channel.handlers["BRPOP"] = self._ask, self.hang_up, self._deliver
        channel.qos.append = lambda message, tag: None  # nothing is restored or redelivered: the ledger does that
        channel.qos.ack = channel.qos.reject = lambda tag, requeue=False: None

    def hang_up(self) -> None:
        """Or the read that is under way would take messages that nobody will run."""
        if line := self._channel._in_poll:
            self._channel._in_poll = None
            line.disconnect()

    def _ask(self, timeout: float | None = None) -> None:
        channel, (free, are_lent) = self._channel, self._room()
        for queue in channel._queue_cycle.consume(1):
            self._queue = queue
            bands = PRIORITY_STEPS[: 1 if are_lent else None]
            lists = [*self._first, *(channel._q_for_pri(self._queue, band) for band in bands)]
            channel._in_poll, channel._brpop_sent_at = channel.client.connection, monotonic()
            count, wait_s = max(1, min(free, _MOST_AT_ONCE)), _LENT_WAIT_S if are_lent else _WAIT_S
            channel._in_poll.send_command("BLMPOP", wait_s, len(lists), *lists, "RIGHT", "COUNT", count)

    def _deliver(self) -> bool:
        channel = self._channel
        try:
            reply = channel.client.connection.read_response()
        finally:
            channel._in_poll = None
        if not reply:
            raise Empty
        self._on_read(len(reply[1]))
        for text in reply[1]:
            try:
                message = from_json(text, cache_strings="keys")
            except ValueError:
                log.warning("dropped a message that is not one of Reach's")
            else:
                channel.connection._deliver(message, self._queue)
        return True
