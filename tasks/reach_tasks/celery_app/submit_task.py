"""`submit_task`: a real Celery task whose `.delay()` goes straight to the agent's queue."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Unpack
from uuid import UUID

from celery import Task, current_app

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_routing.workflows.submissions import Params, Submission, SubmitOptions, TaskRequest, as_batch
from reach_tasks.celery_app import user_canvas
from reach_tasks.celery_app.app import app
from reach_tasks.celery_app.task_result import TaskResult
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.lifecycle.submit import read_batch, store_refusal, submit, submit_many
from reach_tasks.lifecycle.submit_async import submit_async
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.outages import through_outage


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

    def AsyncResult(self, task_id: str | UUID, **_: Any) -> TaskResult:
        """A handle for a task's id. As in Celery, the task need not have been submitted yet."""
        return TaskResult(str(task_id), app=self.app)

    if TYPE_CHECKING:

        def delay(
            self,
            capability: str | None = None,
            params: Params = None,
            **options: Unpack[SubmitOptions],
        ) -> TaskResult:
            """Store a task, and give its handle. Raises `ReachError` if it is refused."""

    async def delay_async(
        self, capability: str | None = None, params: Params = None, **options: Unpack[SubmitOptions]
    ) -> TaskResult:
        """`delay`, for asyncio."""
        submission = _submission((capability, params), dict(options))
        return self._stored(await submit_async(open_ledger(), submission, Origin()))

    def delay_many(self, tasks: Iterable[TaskRequest]) -> list[TaskResult | ReachError]:
        """Store them in order, in few round trips. Gives each one's handle, or the error that refused it."""
        outcomes = submit_many(open_ledger(), read_batch(as_batch(tasks), Origin()))
        return [each if isinstance(each, ReachError) else self._stored(each) for each in outcomes]

    def _stored(self, task_id: str) -> TaskResult:
        result = self.AsyncResult(task_id)
        result.stored = True
        return result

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
        task_id: str | UUID | None = None,
        countdown: float | None = None,
        eta: datetime | str | None = None,
        **options: Any,
    ) -> TaskResult:
        submission = _submission(args, kwargs)
        origin = Origin(
            task_id=str(task_id) if task_id else None,
            delay_ms=int(countdown * 1000) if countdown else None,
            start_at=_milliseconds(eta) if eta else None,
        )
        if options:
            origin.listener = user_canvas.from_options(options)
            submission = _with_celery_options(submission, origin, options)
        return self._stored(submit(open_ledger(), submission, origin))

    def submit_by_name(self, args: Any, kwargs: Object) -> str:
        """Store the task under the message's id. Its result, and the rest of its canvas, follow when it ends."""
        request = self.request
        start_at = _milliseconds(request.eta) if request.eta else None
        origin = Origin(task_id=str(request.id), start_at=start_at, listener=user_canvas.take_over(request))
        return through_outage(lambda: self._store(args, kwargs, origin))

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


def _run(self: SubmitTask, *args: Any, **kwargs: Any) -> str:
    """Ask for a capability, a workflow or steps: `submit_task.delay("weather.query", {"city": "Oslo"})`."""
    if self.request.called_directly:
        raise ReachError("invalid_params", "call submit_task.delay(...), and .get() on what it returns")
    return self.submit_by_name(args, kwargs)


submit_task: SubmitTask = app.task(name="reach.submit_task", base=SubmitTask, bind=True, shared=False, lazy=False)(_run)
