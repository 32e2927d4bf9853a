"""How a worker runs messages: on threads, with no prefetch, and with events sent in batches."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from celery.concurrency.base import apply_target
from celery.concurrency.thread import TaskPool
from celery.worker import state
from celery.worker.consumer import Consumer as CeleryConsumer
from celery.worker.request import Request as CeleryRequest
from kombu.asynchronous import get_event_loop

from reach_tasks.celery_app.intake import Intake
from reach_tasks.ledger import keys
from reach_tasks.lifecycle.canvas import RUN_STEP
from reach_tasks.worker.cpu_affinity import Huddle
from reach_tasks.worker.leases import Leases

_EVENT_DELAY_S, _MOST_EVENTS = 0.1, 1000
_MOST_THREADS = 100_000
_GC_THRESHOLDS = 5000, 3, 3


class ThreadPool(TaskPool):  # type: ignore[misc]
    """Attempts that wait on nested calls lend their slots, to the front band only, where nested calls travel."""

    limit: int
    leases: Leases | None = None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.executor = ThreadPoolExecutor(_MOST_THREADS)  # it only grows as far as `num_processes` lets messages in
        self.huddle = Huddle()

    def on_start(self) -> None:
        everyone = threading.Barrier(self.limit)  # starting a thread takes as long as starting an attempt
        wait([self.executor.submit(everyone.wait) for _ in range(self.limit)])
        # What is loaded by now lives for good. That makes a full collection cheap enough to run often, and it
        # needs to: Celery leaves some 1,500 objects in a cycle for each failure.
        gc.freeze()
        gc.collect()
        gc.set_threshold(*_GC_THRESHOLDS)

    @property
    def num_processes(self) -> int:
        return self.limit + (self.leases.calling if self.leases else 0)

    @property
    def is_full(self) -> bool:
        return len(state.reserved_requests) >= self.limit

    def room(self) -> tuple[int, bool]:
        """Its own free slots; or with none, those that are lent."""
        taken = len(state.reserved_requests)
        return (self.limit - taken, False) if taken < self.limit else (self.num_processes - taken, True)

    def on_apply(
        self,
        target: Any,
        args: Any = None,
        kwargs: Any = None,
        callback: Any = None,
        accept_callback: Any = None,
        **_: Any,
    ) -> Any:
        self.executor.submit(self._run, target, args, kwargs, callback, accept_callback)

    def _run(self, *job: Any) -> None:
        apply_target(*job)
        if len(state.reserved_requests) + 1 >= self.limit:
            self.wake()

    def wake(self) -> None:
        """With every slot taken the event loop reads no queue, and would not notice a free one for a second."""
        if hub := get_event_loop():
            hub.call_soon(_nothing)


def _nothing() -> None:
    pass


class Request(CeleryRequest):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self._type != RUN_STEP:  # a task sent by name carries its params, and Flower would show them
            self._argsrepr, self._kwargsrepr, self._args, self._kwargs = "(…)", "{…}", (), None

    def acknowledge(self) -> None:
        self.acknowledged = True


class Consumer(CeleryConsumer):  # type: ignore[misc]
    _flush_is_due = False
    _intake: Intake | None = None

    def connect(self) -> Any:
        connection = super().connect()
        leases = self.pool.leases
        first = [keys.version_queue(leases.agent_id, leases.version.digest)] if leases.version else []
        self._intake = Intake(connection.default_channel, self.pool.room, self.pool.huddle.note, first)
        return connection

    def stop(self) -> None:
        super().stop()
        if self._intake:
            self._intake.hang_up()

    def ensure_connected(self, conn: Any) -> Any:
        """Try again each half second; Celery's wait grows to half a minute."""
        return conn.ensure_connection(
            max_retries=None, interval_start=0.5, interval_step=0, callback=state.maybe_shutdown
        )

    def apply_eta_task(self, task: Any) -> None:
        """A countdown that ends while every slot is taken is left to the ledger, which queues it for any worker."""
        if self.pool.is_full:
            state.task_ready(task)
            self.qos.decrement_eventually()
        else:
            super().apply_eta_task(task)

    def on_ready(self) -> None:
        """Each connection has a new dispatcher. At every 24th event, it would stop a pool's thread to publish."""
        if self.event_dispatcher:
            self.event_dispatcher.buffer_limit = _MOST_EVENTS
        super().on_ready()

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
