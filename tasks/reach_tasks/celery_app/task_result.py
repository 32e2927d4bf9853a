"""A task's handle: Celery's result object, answered from the ledger."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypedDict, Unpack, cast, overload

from celery import current_app
from celery.exceptions import TimeoutError as CeleryTimeout
from celery.result import AsyncResult

from reach_routing.common.errors import ReachError, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.documents import TaskDocument
from reach_routing.model.steps import FINAL, Status
from reach_tasks import event_loop, iterating
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.records import not_found
from reach_tasks.ledger.streams import Event
from reach_tasks.lifecycle import managing, reading, streams
from reach_tasks.settings import local_author

_CELERY_STATES = {
    Status.SUCCEEDED: "SUCCESS",
    Status.FAILED: "FAILURE",
    Status.TERMINATED: "REVOKED",
    Status.RUNNING: "STARTED",
    Status.RETRYING: "RETRY",
}
_LOOK_FOR_NEW_TASK_S = 0.5


class WaitTimeout(CeleryTimeout, TimeoutError):  # type: ignore[misc]
    """`.get()` stopped waiting. The task goes on."""


class NeverStored(ReachError, WaitTimeout):
    """`.get()` stopped waiting, and there is still no task with this id."""


class _IgnoredOptions(TypedDict, total=False):
    """Celery's groups and chains pass these to `get`."""

    interval: float
    no_ack: bool
    follow_parents: bool
    callback: Callable[..., object] | None
    on_message: Callable[..., object] | None
    disable_sync_subtasks: bool


class TaskResult(AsyncResult):  # type: ignore[misc]
    id: str
    #: False for a link of a chain, or a bare id, whose task may not have been submitted yet.
    stored = False

    def get(
        self,
        timeout: float | None = None,
        propagate: bool = True,
        on_interval: Callable[[], None] | None = None,
        **_: Unpack[_IgnoredOptions],
    ) -> TaskDocument:
        """The task document. Raises `ReachError` if the task failed or was terminated."""
        seconds_left = reading.countdown(timeout)
        while True:
            with self._unless_yet_to_come():
                document = reading.wait_for(open_ledger(), self.id, seconds_left())
                break
            self._check_may_still_come(seconds_left())
        return self._final(document, timeout, propagate)

    wait = get

    async def get_async(self, timeout: float | None = None, propagate: bool = True) -> TaskDocument:
        """`get`, for asyncio. Any number of these share a few connections."""
        seconds_left = reading.countdown(timeout)
        while True:
            with self._unless_yet_to_come():
                waiting = reading.wait_for_async(open_ledger(), self.id, seconds_left())
                loop = event_loop.shared_loop()  # it outlives the caller's loop, and so do its sockets
                document = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(waiting, loop))
                break
            await asyncio.to_thread(self._check_may_still_come, seconds_left())
            await asyncio.sleep(min(_LOOK_FOR_NEW_TASK_S, seconds_left()))
        return self._final(document, timeout, propagate)

    def stream(self, timeout: float | None = None) -> Generator[Object]:
        """The task's chunks and resets, and last `end`. Raises `TimeoutError` after `timeout` seconds of waiting."""
        return streams.events(self._pages(timeout))

    def stream_async(self, timeout: float | None = None) -> AsyncGenerator[Object]:
        return streams.events_async(self._pages(timeout))

    def _pages(self, timeout: float | None) -> AsyncGenerator[list[Event]]:
        pages = streams.follow(open_ledger(), self.id, awaits_task=not self.stored)
        return iterating.within(pages, timeout, self._late(timeout))

    def _late(self, timeout: float | None) -> WaitTimeout:
        return WaitTimeout(f"task {self.id} has not ended within {timeout} s; see `reach status {self.id}`")

    def _final(self, document: Object | None, timeout: float | None, propagate: bool) -> TaskDocument:
        if document is None:
            raise self._late(timeout)
        return cast(TaskDocument, reading.raise_if_failed(document) if propagate else document)

    def _check_may_still_come(self, seconds_left: float) -> None:
        self._maybe_reraise_parent_error()
        if seconds_left <= 0:
            raise NeverStored(*not_found(self.id).args)

    def _get_task_meta(self) -> Object:
        with self._unless_yet_to_come():
            document = reading.get_task(open_ledger(), self.id)
            failure = document["error"] and ReachError(**document["error"], task=document)
            result = failure or (document if document["status"] in FINAL else None)
            return {"status": _CELERY_STATES.get(document["status"], "PENDING"), "result": result, "traceback": None}
        return {"status": "PENDING", "result": None}

    def _unless_yet_to_come(self) -> AbstractContextManager[None, bool | None]:
        return nullcontext() if self.stored else ignoring("task_not_found")

    def revoke(self, *_: Any, **__: Any) -> None:
        managing.cancel(open_ledger(), self.id, local_author())

    def forget(self) -> None:
        managing.delete(open_ledger(), self.id)

    def then(self, callback: Any, on_error: Any = None, weak: bool = False) -> Any:
        """A group calls this, and if it began with one of the user's own tasks, it waits on their backend."""
        if current_app.main != self.app.main:
            current_app.backend.add_pending_result(self, weak=weak)
        return self.on_ready.then(callback, on_error)

    def __del__(self) -> None:
        """There is no subscription to cancel."""


@overload
def get_all(handles: Iterable[TaskResult], timeout: float | None = None) -> list[TaskDocument]: ...
@overload
def get_all(
    handles: Iterable[TaskResult | ReachError], timeout: float | None = None
) -> list[TaskDocument | ReachError]: ...
def get_all(handles: Iterable[TaskResult | ReachError], timeout: float | None = None) -> list[Any]:
    """Their final documents in order, failed ones too. An error from `delay_many` keeps its place.

    Raises `TimeoutError` if any has not ended after `timeout` seconds.
    """
    handles = list(handles)
    for each in handles:
        if not isinstance(each, TaskResult | ReachError):
            advice = "for a task's id, use submit_task.AsyncResult(id)"
            raise ReachError("invalid_params", f"get_all takes handles, not a {type(each).__name__}; {advice}")
    tasks = [each for each in handles if not isinstance(each, ReachError)]
    may_come = {each.id for each in tasks if not each.stored}
    final = reading.wait_for_all(open_ledger(), (each.id for each in tasks), timeout, may_come=may_come)
    if late := [each.id for each in tasks if each.id not in final]:
        cause = f"{len(late):,} of {len(tasks):,} tasks have not ended within {timeout} s"
        raise WaitTimeout(f"{cause}; see `reach status {late[0]}`")
    return [each if isinstance(each, ReachError) else final[each.id] for each in handles]
