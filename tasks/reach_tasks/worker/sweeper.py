"""The sweeper: whatever was due and did not happen, it makes happen.

Every worker and gateway runs one. There is no leader; whichever asks first has the turn until it stops asking.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.model import outcomes
from reach_routing.model.steps import Failure, Place, Step
from reach_routing.policy.advance import give_up
from reach_routing.policy.verdicts import Terms
from reach_tasks import event_loop
from reach_tasks.comparing.live import Shadows
from reach_tasks.fleet import learning, rolling_out
from reach_tasks.ledger import Ledger, keys
from reach_tasks.ledger.records import Progress
from reach_tasks.lifecycle import completion_hooks, decisions
from reach_tasks.lifecycle.catching_up import catch_up_once
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.settle import settle
from reach_tasks.telemetry.logs import frames, log
from reach_tasks.worker.backlogs import Backlogs
from reach_tasks.worker.file_eraser import erase_in_turn
from reach_tasks.worker.loop import run_for_ever

_TICK_S, _STANDBY_S = 0.2, 1.0
_KILLS_ITS_ROUTER = Failure(code="worker_lost", message="three processes were lost while they routed this step")


class Sweeper:
    def __init__(self, ledger: Ledger, carry_on: completion_hooks.CarryOn) -> None:
        self.ledger, self._id, self._backlogs = ledger, os.urandom(8).hex(), Backlogs(ledger)
        self._is_waiting = self._has_turn = False
        #: What to do with each kind of entry in `keys.DUE`, apart from steps.
        self._handlers: dict[str, Callable[[str], object]] = {
            "deadline": ledger.tasks.open,
            "jobs": partial(catch_up_once, ledger),
            "expiry": ledger.sweeps.unlink_expired,
            "holds": ledger.sweeps.release_holds,
            "ended": partial(completion_hooks.after_task, ledger, carry_on=carry_on),
            "summary": partial(completion_hooks.summarize, ledger),
            "handover": partial(completion_hooks.announce_handover, ledger),
        }

    def start(self) -> None:
        run_for_ever("sweeper", self._sweep_or_wait)
        run_for_ever("file eraser", partial(erase_in_turn, self.ledger))
        shadows = Shadows(self.ledger)
        run_for_ever("shadows", lambda: shadows.tend() if self._has_turn else _TICK_S)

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
        found = self.ledger.sweeps.sweep(self._id)
        self._has_turn = bool(found)
        if not found:
            return _STANDBY_S
        due = defaultdict(list)
        for entry in found.due:
            kind, _, subject = entry.partition("|")
            due[kind].append(subject)
        _side_by_side([partial(self._lease_ran_out, ref) for ref in found.expired])
        self._steps_came_due(due.pop("step", []))
        for kind, subjects in due.items():
            for subject in subjects:
                with _isolated(self.ledger, f"{kind}|{subject}"):
                    self._handlers[kind](subject)
        if found.observed:
            learning.learn(self.ledger)
        catalog = self.ledger.fleet.catalog(found.revision)
        more = self._backlogs.tend(found.down, catalog)
        if catalog.trials or catalog.shadows:
            rolling_out.tend(self.ledger)
        return 0 if more or found.more or due.keys() & {"jobs", "holds"} else _TICK_S

    def _lease_ran_out(self, ref: str) -> None:
        task_id, _, step_id = ref.partition("|")
        with _isolated(self.ledger, ref):
            progress, steps = self.ledger.tasks.with_steps(task_id, [step_id])
            for step in steps:
                if step.place == Place.RUNNING:
                    catalog = self.ledger.fleet.catalog(progress.revision)
                    settled = settle(progress.task, step, outcomes.lost(), catalog, if_expired=True)
                    launch(settled.progress, assume_healthy=False)

    def _steps_came_due(self, refs: list[str]) -> None:
        """A step whose routing may have killed a process is routed with no other, so that only it is blamed."""
        suspects: list[tuple[str, str]] = []

        def see_to(task_id: str, step_ids: list[str], *, alone: bool = False) -> None:
            with _isolated(self.ledger, *(f"step|{task_id}|{step_id}" for step_id in step_ids)):
                due = self.ledger.sweeps.take_steps(task_id, step_ids, alone=alone)
                suspects.extend((task_id, step_id) for step_id in due.suspects)
                launch(due.progress)
                for step in due.given_up:
                    _give_up(due.progress, step)
                for step in due.others:
                    _wait_ran_out(due.progress, step)

        _side_by_side([partial(see_to, *each) for each in keys.steps_by_task(refs).items()])
        for task_id, step_id in suspects:
            see_to(task_id, [step_id], alone=True)


def _side_by_side(jobs: list[Callable[[], None]]) -> None:
    """On the event loop, where their calls to Redis share round trips. That counts when Redis is far away."""

    async def run_all() -> None:
        await asyncio.gather(*map(event_loop.run, jobs))

    if jobs:
        event_loop.complete(run_all())


def _give_up(progress: Progress, step: Step) -> None:
    task = progress.task
    order = give_up(task, step, _KILLS_ITS_ROUTER).about(step, step.history)
    launch(task.ledger.tasks.advance(task, [order], progress.revision)[0])


def _wait_ran_out(progress: Progress, step: Step) -> None:
    if step.place == Place.DEFERRED:
        catalog = progress.task.ledger.fleet.catalog(progress.revision)
        terms = Terms.of(step, catalog)
        launch(settle(progress.task, step, outcomes.timed_out(terms.timeout_ms, terms.policy), catalog).progress)
    elif step.handover:
        decisions.expire(progress.task, step)


@contextmanager
def _isolated(ledger: Ledger, *entries: str) -> Iterator[None]:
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
