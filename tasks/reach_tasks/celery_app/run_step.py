"""The Celery task that runs one step, and carries a workflow on through its chain or chord."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from celery import Task
from celery.backends.base import DisabledBackend
from celery.exceptions import Retry as CeleryRetry

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.model.orders import End, Retry
from reach_routing.model.outcomes import Kind
from reach_tasks.celery_app import user_canvas
from reach_tasks.celery_app.app import app
from reach_tasks.event_loop import in_thread
from reach_tasks.ledger.records import Progress
from reach_tasks.lifecycle import canvas, completion_hooks
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.settle import Settled
from reach_tasks.telemetry.logs import frames, log
from reach_tasks.worker.attempt import attempt
from reach_tasks.worker.pools import Pools


class AttemptFailed(Exception):
    """What Flower shows of a failure: its code, and never the agent's words."""


class TryAgain(AttemptFailed):
    pass


class LedgerChords(DisabledBackend):  # type: ignore[misc]
    """The ledger counts a chord's members, so a chord needs no keys of its own and outlives any failure."""

    def on_chord_part_return(self, request: Any, state: str, result: object, **_: Any) -> None:
        self.app.signature(request.chord).apply_async()

    def _fail_chain(self, *_: Any, **__: Any) -> None:
        """The ledger has skipped the later links, or will launch them after a fallback."""


class RunStep(Task):  # type: ignore[misc]
    autoretry_for = (TryAgain,)
    max_retries = None
    throws = (AttemptFailed,)
    typing = False
    Request = "reach_tasks.celery_app.pool:Request"
    #: Set by the worker as it starts.
    pools: Pools

    def run_once(self, task_id: str, step_id: str) -> str:
        request = self.request
        try:
            done = attempt(task_id, step_id, self.pools.by_queue[request.delivery_info["routing_key"]])
        except ReachError as error:
            raise AttemptFailed(error.code) from None
        except Exception as error:  # its lease runs out, and the sweeper takes the step over
            log.error("the attempt failed in Reach", task_id=task_id, step_id=step_id, **frames(error))
            raise AttemptFailed(type(error).__name__) from None
        request.progress = done.progress if isinstance(done, Settled) else done
        if not isinstance(done, Settled):
            return "not run: the step has moved on"
        if done.outcome.remote:
            self.pools.follower.wake()
        if not done.progress.recorded:
            return "dropped: the step has moved on"
        if isinstance(done.order, Retry):
            request.backoff = done.order
            raise TryAgain(done.outcome.code)
        if done.outcome.kind not in (Kind.SUCCESS, Kind.DEFERRED, Kind.HANDOVER, Kind.UNSERVED, Kind.SUSPENDED):
            raise AttemptFailed(done.outcome.code)
        request.has_succeeded = done.outcome.kind is Kind.SUCCESS and isinstance(done.order, End)
        return done.outcome.kind.value

    def retry(self, *_: Any, exc: Exception | None = None, **__: Any) -> Any:
        """Celery's autoretry lands here. Each attempt keeps its own id, so Flower shows every one."""
        request = self.request
        backoff: Retry = request.backoff
        seconds = backoff.delay_ms / 1000
        if backoff.grace_ms:
            rest = {"chain": request.chain, "chord": request.chord, "link": request.callbacks}
            about = {"shadow": request.shadow, "retries": request.retries + 1, "parent_id": request.id}
            queue = request.delivery_info["routing_key"]
            with suppress(Exception):  # the ledger holds the due time too
                in_thread(super().apply_async, request.args, countdown=seconds, queue=queue, **rest, **about)
        return CeleryRetry(exc=exc, when=seconds)

    def apply_async(self, args: Any = None, kwargs: Any = None, chain: list[Object] | None = None, **__: Any) -> None:
        """Celery starts the next link, a fork or a chord's body: route it now, if the ledger has made it ready."""
        if (progress := self.request.get("progress")) and progress.ready:
            named = canvas.followers(progress.task.plan, args[1]) if kwargs else [args[1]]
            self._launch(
                replace(progress, ready=[step for step in progress.ready if step.id in named], woken=()), chain
            )

    def after_return(self, *_: Any) -> None:
        """Launch what is no part of the canvas: a fallback, a planned task's steps, a session's next turn."""
        if not (progress := (request := self.request).get("progress")):
            return
        if request.get("has_succeeded") and progress.ready:  # if the canvas has dropped one, the sweeper finds it
            carried = canvas.followers(progress.task.plan, request.args[1])
            progress.ready = [step for step in progress.ready if step.id not in carried]
        self._launch(progress)
        if progress.task.state.is_final and progress.task.state.follow_up:
            with suppress(ReachError):
                in_thread(completion_hooks.after_task, progress.task.ledger, progress.task.id, user_canvas.carry_on)

    def _launch(self, progress: Progress, chain: list[Object] | None = None) -> None:
        with suppress(ReachError):  # the steps are due in the ledger, so the sweeper will
            launch(progress, chain=chain, parent_id=self.request.id)


@app.task(name=canvas.RUN_STEP, base=RunStep, bind=True, shared=False, lazy=False)  # type: ignore[untyped-decorator]
def run_step(self: RunStep, task_id: str, step_id: str) -> str:
    return self.run_once(task_id, step_id)


run_step.backend = LedgerChords(app)
