"""`submit_task`: a real Celery task whose `.delay()` goes straight to the agent's queue."""

import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import Task, current_app
from celery.exceptions import TimeoutError as CeleryTimeout
from celery.result import AsyncResult

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.steps import FINAL, Status
from reach_routing.workflows.submissions import Submission
from reach_tasks import iterating
from reach_tasks.celery_app import user_canvas
from reach_tasks.celery_app.app import app
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.ledger.streams import Event
from reach_tasks.lifecycle import managing, reading, streams
from reach_tasks.lifecycle.submit import store_refusal, submit
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import local_author

_CELERY_STATES = {
    Status.SUCCEEDED: "SUCCESS",
    Status.FAILED: "FAILURE",
    Status.TERMINATED: "REVOKED",
    Status.RUNNING: "STARTED",
    Status.RETRYING: "RETRY",
}


class WaitTimeout(CeleryTimeout, TimeoutError):  # type: ignore[misc]
    """`.get()` stopped waiting. The task goes on."""


class TaskResult(AsyncResult):  # type: ignore[misc]
    """Celery's result object, answered from the ledger."""

    #: False for a link of a chain, which may not have been submitted yet.
    stored = False

    def get(
        self,
        timeout: float | None = None,
        propagate: bool = True,
        on_interval: Callable[[], None] | None = None,
        **_: Any,
    ) -> Object:
        """The task document. Raises `ReachError` if the task failed or was terminated."""
        ends = None if timeout is None else time.monotonic() + timeout
        while True:
            with self._unless_yet_to_come():
                document = reading.wait_for(open_ledger(), self.id, None if ends is None else ends - time.monotonic())
                break
            self._maybe_reraise_parent_error()
            if ends is not None and time.monotonic() >= ends:
                document = None
                break
        if document is None:
            raise WaitTimeout(f"task {self.id} has not ended within {timeout} s; see `reach status {self.id}`")
        return reading.raise_if_failed(document) if propagate else document

    wait = get

    def stream(self, timeout: float | None = None) -> Generator[Object]:
        """The task's chunks and resets, and last `end`. Raises `TimeoutError` after `timeout` seconds of waiting."""
        return streams.events(self._pages(timeout))

    def stream_async(self, timeout: float | None = None) -> AsyncGenerator[Object]:
        return streams.events_async(self._pages(timeout))

    def _pages(self, timeout: float | None) -> AsyncGenerator[list[Event]]:
        late = WaitTimeout(f"task {self.id} has not ended within {timeout} s; see `reach status {self.id}`")
        return iterating.within(streams.follow(open_ledger(), self.id, awaits_task=not self.stored), timeout, late)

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


def _submission(args: Any, kwargs: Object | None) -> Submission:
    args, kwargs = tuple(args or ()), kwargs or {}
    # In a chain, the link before this one gives the capability or the params.
    given = {"capability" if isinstance(arg, str) else "params": arg for arg in args if arg is not None}
    if len(given) < sum(arg is not None for arg in args) or given.keys() & kwargs.keys():
        raise ReachError(
            "invalid_params", "submit_task takes one capability and one params object; name any other option"
        )
    return Submission.of(given | kwargs)


def _milliseconds(when: datetime | str) -> int:
    """Like Celery, read a time with no zone as UTC."""
    when = datetime.fromisoformat(when) if isinstance(when, str) else when
    return int((when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp() * 1000)


class SubmitTask(Task):  # type: ignore[misc]
    typing = False
    throws = (ReachError,)
    Request = "reach_tasks.celery_app.pool:Request"

    def AsyncResult(self, task_id: str, **_: Any) -> TaskResult:
        return TaskResult(task_id, app=self.app)

    def signature(self, args: Any = None, *more: Any, **options: Any) -> Any:
        """Whoever publishes this link may not have Reach installed, so the link itself says where it goes."""
        link = super().signature(args, *more, **options)
        link.options.setdefault("queue", keys.CONTROL_QUEUE)
        link.options.setdefault("headers", {}).setdefault(user_canvas.HOME_QUEUE, current_app.conf.task_default_queue)
        return link

    subtask = signature

    def apply_async(
        self,
        args: Any = None,
        kwargs: Object | None = None,
        task_id: str | None = None,
        countdown: float | None = None,
        eta: datetime | str | None = None,
        **options: Any,
    ) -> TaskResult:
        submission = _submission(args, kwargs)
        origin = Origin(
            task_id=task_id,
            delay_ms=int(countdown * 1000) if countdown else None,
            start_at=_milliseconds(eta) if eta else None,
        )
        if options:
            origin.listener = user_canvas.from_options(options)
            submission = _with_celery_options(submission, origin, options)
        result = self.AsyncResult(submit(open_ledger(), submission, origin))
        result.stored = True
        return result

    def submit_by_name(self, args: Any, kwargs: Object) -> str:
        """Store the task under the message's id. Its result, and the rest of its canvas, follow when it ends."""
        request = self.request
        start_at = _milliseconds(request.eta) if request.eta else None
        origin = Origin(task_id=request.id, start_at=start_at, listener=user_canvas.take_over(request))
        while True:
            try:
                return self._store(args, kwargs, origin)
            except StoreUnavailable:
                time.sleep(0.2)

    def _store(self, args: Any, kwargs: Object, origin: Origin) -> str:
        try:
            submission = _with_celery_options(_submission(args, kwargs), origin, {"expires": self.request.expires})
            return submit(open_ledger(), submission, origin)
        except StoreUnavailable:
            raise
        except ReachError as error:
            store_refusal(open_ledger(), error, origin)
            raise ReachError(error.code, f"see `reach status {origin.task_id}`") from None


def _with_celery_options(submission: Submission, origin: Origin, options: Object) -> Submission:
    changes: Object = {}
    if isinstance(options.get("priority"), str):
        changes["priority"] = options["priority"]
    if (expires := options.get("expires")) is not None and submission.deadline_ms is None:
        now = datetime.now(UTC)
        ends = _milliseconds(now + timedelta(seconds=expires) if isinstance(expires, int | float) else expires)
        changes["deadline_ms"] = max(ends - (origin.start_at or _milliseconds(now) + (origin.delay_ms or 0)), 1)
    return Submission.of(dict(submission) | changes) if changes else submission


@app.task(name="reach.submit_task", base=SubmitTask, bind=True, shared=False, lazy=False)  # type: ignore[untyped-decorator]
def submit_task(self: SubmitTask, *args: Any, **kwargs: Any) -> str:
    """Ask for a capability, a workflow or steps: `submit_task.delay("weather.query", {"city": "Oslo"})`."""
    if self.request.called_directly:
        raise ReachError("invalid_params", "call submit_task.delay(...), and .get() on what it returns")
    return self.submit_by_name(args, kwargs)
