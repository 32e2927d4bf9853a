"""What a tool tells Reach without needing an answer: progress, events and warnings."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from reach_tasks import event_loop


class SendQueue:
    """Sends in order, on a loop of its own, so that an `async` tool need not wait. Any thread may use it."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Callable[[], None], Future[None]]] = deque()
        self._lock = threading.Lock()
        self._last: Future[None] | None = None
        self._error: Exception | None = None

    def add(self, send: Callable[[], None]) -> None:
        """Plain code waits here, and gets any refusal. Async code gets that from the next `flush`."""
        with self._lock:
            self._last = sent = Future[None]()
            sent.set_running_or_notify_cancel()  # so that a waiter which is cancelled cannot cancel it
            self._waiting.append((send, sent))
            if len(self._waiting) == 1:
                event_loop.shared_loop().call_soon_threadsafe(event_loop.spawn, self._send_all)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            return
        self.flush()

    def flush(self) -> None:
        """Wait until all that was added so far has been sent."""
        if (last := self._last) and not last.done():
            event_loop.wait(asyncio.wrap_future(last)) if event_loop.is_on_loop() else last.result()
        error, self._error = self._error, None
        if error:
            raise error

    def _send_all(self) -> None:
        is_more = True
        while is_more:
            send, sent = self._waiting[0]
            try:
                send()
            except Exception as error:
                self._error = self._error or error
            with self._lock:
                self._waiting.popleft()
                is_more = bool(self._waiting)
            sent.set_result(None)
