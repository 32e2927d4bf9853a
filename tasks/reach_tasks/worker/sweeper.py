"""The sweeper: whatever was due and did not happen, it makes happen.

Every worker and gateway runs one. There is no leader; whichever asks first has the turn until it stops asking.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.model import outcomes
from reach_routing.model.steps import Place, Status, Step
from reach_routing.policy.verdicts import Terms
from reach_tasks.fleet import learning, rolling_out
from reach_tasks.ledger import Ledger, keys
from reach_tasks.ledger.records import Progress
from reach_tasks.lifecycle import completion_hooks, decisions
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.settle import settle
from reach_tasks.telemetry.logs import frames, log
from reach_tasks.worker.backlogs import Backlogs
from reach_tasks.worker.loop import run_for_ever

_TICK_S, _STANDBY_S = 0.2, 1.0
#: Tasks that are seen to at once. Their round trips to Redis are then shared, which counts when it is far away.
_THREADS = 64


class Sweeper:
    def __init__(self, ledger: Ledger, carry_on: completion_hooks.CarryOn) -> None:
        self.ledger, self._id, self._backlogs = ledger, os.urandom(8).hex(), Backlogs(ledger)
        self._is_waiting = False
        #: What to do with each kind of entry in `keys.DUE`, apart from steps.
        self._handlers: dict[str, Callable[[str], object]] = {
            "deadline": ledger.tasks.open,
            "ended": partial(completion_hooks.after_task, ledger, carry_on=carry_on),
            "summary": partial(completion_hooks.summarize, ledger),
            "handover": partial(completion_hooks.announce_handover, ledger),
        }

    def start(self) -> None:
        run_for_ever("sweeper", self._sweep_or_wait)

    def _sweep_or_wait(self) -> float:
        try:
            pause_s, self._is_waiting = self.sweep(), False
            return pause_s
        except StoreUnavailable as error:
            if not self._is_waiting:
                log.warning("waiting for Redis", cause=error.message)
            self._is_waiting = True
            raise

    def sweep(self) -> float:
        """One round. Gives the time until the next."""
        if not (found := self.ledger.sweeps.sweep(self._id)):
            return _STANDBY_S
        due = defaultdict(list)
        for entry in found.due:
            kind, _, subject = entry.partition("|")
            due[kind].append(subject)
        self._each_task(found.expired, _lease_ran_out, "")
        self._each_task(due.pop("step", ()), _step_came_due, "step|")
        for kind, subjects in due.items():
            for subject in subjects:
                with _alone(self.ledger, f"{kind}|{subject}"):
                    self._handlers[kind](subject)
        if found.observed:
            learning.learn(self.ledger)
        if self.ledger.fleet.catalog(found.revision).trials:
            rolling_out.tend(self.ledger)
        more = self._backlogs.tend(found.down, self.ledger.fleet.catalog(found.revision))
        return 0 if more or found.more else _TICK_S

    def _each_task(self, refs: Iterable[str], handle: Callable[[Progress, Step], None], prefix: str) -> None:
        def see_to(task_id: str, step_ids: list[str]) -> None:
            with _alone(self.ledger, *(f"{prefix}{task_id}|{step_id}" for step_id in step_ids)):
                progress, steps = self.ledger.tasks.with_steps(task_id, step_ids)
                for step in steps:
                    handle(progress, step)
                launch(progress)

        # Lost attempts of one task are apart too, since each takes several round trips.
        by_task = keys.steps_by_task(refs).items()
        jobs = [
            (task_id, steps)
            for task_id, all_steps in by_task
            for steps in ([all_steps] if prefix else [[each] for each in all_steps])
        ]
        if len(jobs) == 1:
            see_to(*jobs[0])
        elif jobs:
            with ThreadPoolExecutor(_THREADS, "sweeper") as threads:
                list(threads.map(see_to, *zip(*jobs, strict=True)))


def _lease_ran_out(progress: Progress, step: Step) -> None:
    if step.place == Place.RUNNING:
        catalog = progress.task.ledger.fleet.catalog(progress.revision)
        launch(settle(progress.task, step, outcomes.lost(), catalog, if_expired=True).progress, assume_healthy=False)


def _step_came_due(progress: Progress, step: Step) -> None:
    if step.status == Status.ROUTING or (step.status == Status.PENDING and not step.waits_for):
        progress.ready.append(step)
    elif step.due_at is None or step.due_at > progress.now:
        return  # it moved on after the sweep saw it
    elif step.status == Status.RETRYING:
        progress.ready.append(step)
    elif step.place == Place.DEFERRED:
        catalog = progress.task.ledger.fleet.catalog(progress.revision)
        terms = Terms.of(step, catalog)
        launch(settle(progress.task, step, outcomes.timed_out(terms.timeout_ms, terms.policy), catalog).progress)
    elif step.handover:
        decisions.expire(progress.task, step)


@contextmanager
def _alone(ledger: Ledger, *entries: str) -> Iterator[None]:
    """One task's trouble must not hold up the others. It comes due again, unless the task is gone."""
    try:
        yield
    except StoreUnavailable:
        raise
    except BaseException as error:  # a panic in a Rust library is no Exception
        if isinstance(error, ReachError) and error.code == "task_not_found":
            ledger.sweeps.done(*entries)
        else:
            log.error("the sweeper failed", entry=entries[0], **frames(error))
