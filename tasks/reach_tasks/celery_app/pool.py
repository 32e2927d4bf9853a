"""How a Celery worker runs messages: each agent's pool takes them, and each runs in a greenlet on one event loop."""

import asyncio
import gc
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from celery.concurrency.base import BasePool, apply_target
from celery.worker import state
from celery.worker.consumer import Consumer as CeleryConsumer
from celery.worker.request import Request as CeleryRequest
from pydantic_core import from_json

from reach_routing.common.payload import Object
from reach_routing.model.cards import CONTROL
from reach_tasks import event_loop
from reach_tasks.ledger import keys
from reach_tasks.lifecycle.canvas import RUN_STEP
from reach_tasks.telemetry.logs import frames, log
from reach_tasks.worker.pool import Pool
from reach_tasks.worker.pools import Pools

_EVENT_DELAY_S, _MOST_EVENTS = 0.1, 100_000
_GC_THRESHOLDS = 5000, 3, 3


class GreenletPool(BasePool):  # type: ignore[misc]
    body_can_be_buffer, signal_safe = True, False
    #: Set by the worker as it starts.
    pools: Pools

    def on_start(self) -> None:
        # What is loaded by now lives for good. That makes a full collection cheap enough to run often, and it
        # needs to: Celery leaves some 1,500 objects in a cycle for each failure.
        gc.freeze()
        gc.collect()
        gc.set_threshold(*_GC_THRESHOLDS)

    def on_stop(self) -> None:
        self.pools.await_attempts()

    def on_apply(
        self, target: Any, args: Any, kwargs: Any, callback: Any = None, accept_callback: Any = None, **_: Any
    ) -> None:
        pool = self.pools.by_queue[args[2]["delivery_info"]["routing_key"]]
        pool.running += 1
        event_loop.spawn(lambda: _run(pool, target, args, kwargs, callback, accept_callback))

    def _get_info(self) -> Object:
        slots = {pool.agent_id: pool.slots for pool in self.pools.all()}
        return {"implementation": type(self).__name__, "max-concurrency": sum(slots.values()), "slots": slots}


def _run(pool: Pool, *job: Any) -> None:
    try:
        if pool.agent_id == CONTROL.agent_id:  # the encoder computes, and a user's canvas blocks
            event_loop.in_thread(apply_target, *job)
        else:
            apply_target(*job)
    except BaseException as error:
        log.error("running a message failed", agent_id=pool.agent_id, **frames(error))
    finally:
        pool.free_slot()


class Request(CeleryRequest):  # type: ignore[misc]
    #: `Consumer` times a retry. A task sent by name is stored at once, since here it would be lost with the worker.
    eta = None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self._type != RUN_STEP:  # a task sent by name carries its params, and Flower would show them
            self._argsrepr, self._kwargsrepr, self._args, self._kwargs = "(…)", "{…}", (), None

    def acknowledge(self) -> None:
        self.acknowledged = True


class Consumer(CeleryConsumer):  # type: ignore[misc]
    """kombu's connection carries events and remote control. The pools read the queues, with no prefetch and no acks."""

    _flush_is_due = False
    _on_message: Callable[[Any], None]

    def connect(self) -> Any:
        connection = super().connect()
        qos = connection.default_channel.qos
        qos.can_consume = lambda: False
        qos.ack = qos.reject = lambda tag, requeue=False: None  # nothing is redelivered: the ledger does that
        return connection

    def ensure_connected(self, conn: Any) -> Any:
        """Try again each half second; Celery's wait grows to half a minute."""
        return conn.ensure_connection(
            max_retries=None, interval_start=0.5, interval_step=0, callback=state.maybe_shutdown
        )

    def on_ready(self) -> None:
        """Each connection has a new dispatcher. At every 24th event, it would stop the event loop to publish."""
        if self.event_dispatcher:
            self.event_dispatcher.buffer_limit = _MOST_EVENTS
        self._on_message, self._channel = self.create_task_handler(), self.connection.default_channel
        super().on_ready()

    def deliver(self, pool: Pool, text: bytes) -> None:
        """On the event loop: hand a message from the pool's queue to Celery."""
        try:
            raw = from_json(text)
            raw["properties"]["delivery_info"] = {"exchange": "", "routing_key": keys.queue(pool.agent_id)}
            message = self._channel.Message(raw, channel=self._channel)
            due = message.headers.get("task") == RUN_STEP and message.headers.get("eta")
            wait_s = due and (datetime.fromisoformat(due) - datetime.now(UTC)).total_seconds()
        except (ValueError, TypeError, LookupError):
            log.warning("dropped a message that is not one of Reach's")
            return
        if wait_s and wait_s > 0:
            asyncio.get_running_loop().call_later(wait_s, self._end_countdown, pool, message)
        else:
            self._on_message(message)

    def _end_countdown(self, pool: Pool, message: Any) -> None:
        """With every slot taken it is left to the ledger, which queues it for any worker."""
        if pool.has_free_slot:
            self._on_message(message)

    def on_send_event_buffered(self) -> None:
        if self.hub and not self._flush_is_due:
            self._flush_is_due = True
            self.hub.call_soon(self.hub.call_later, _EVENT_DELAY_S, self._flush_events)

    def _flush_events(self) -> None:
        self._flush_is_due = False
        super()._flush_events()

    def on_close(self) -> None:
        self._flush_is_due = False
        super().on_close()
