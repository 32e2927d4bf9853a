"""The sweeper: whatever was due and did not happen, it makes happen.

Every worker and gateway runs one. There is no leader; whichever asks first has the turn until it stops asking.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.model import outcomes
from reach_routing.model.steps import Step
from reach_routing.policy.verdicts import Terms
from reach_tasks.fleet import learning, rolling_out
from reach_tasks.ledger import keys, ledger, registry, store
from reach_tasks.ledger.records import Progress
from reach_tasks.ledger.scripts import Script
from reach_tasks.lifecycle import completion_hooks, decisions
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.settle import settle
from reach_tasks.telemetry.logs import frames, log
from reach_tasks.worker.backlogs import Backlogs

_sweep = Script("sweep")
_TICK_S, _STANDBY_S = 0.2, 2.0
#: After Redis has been away, workers get this long to renew their leases before any is judged lost.
_GRACE_S = 2.0


class Sweeper:
    def __init__(self) -> None:
        self._id, self._backlogs = os.urandom(8).hex(), Backlogs()

    def start(self) -> None:
        threading.Thread(target=self._run, name="sweeper", daemon=True).start()

    def _run(self) -> None:
        in_touch = False
        while True:
            try:
                if not in_touch:
                    self._await_redis()
                    in_touch = True
                pause = self.sweep()
                began = time.monotonic()
                time.sleep(pause)
                if time.monotonic() - began > pause + _GRACE_S:  # the whole machine slept
                    time.sleep(_GRACE_S)
            except StoreUnavailable as error:
                log.warning("waiting for Redis", cause=error.message)
                self._await_redis()
                time.sleep(_GRACE_S)
            except Exception as error:
                log.error("the sweeper failed", **frames(error))
                time.sleep(_STANDBY_S)

    def _await_redis(self) -> None:
        while True:
            try:
                with store.commands() as server:
                    time.sleep(max(_GRACE_S + 1 - server.info("server")["uptime_in_seconds"], 0))
                return
            except StoreUnavailable:
                time.sleep(0.25)

    def sweep(self) -> float:
        """One round. Gives the time until the next."""
        found = _sweep(sweeper=self._id)
        if "turn" not in found:
            return _STANDBY_S
        _each_step(found.get("expired", ()), _lease_ran_out, "")
        due = defaultdict(list)
        for entry in found.get("due", ()):
            kind, _, subject = entry.partition("|")
            due[kind].append(subject)
        _each_step(due.pop("step", ()), _step_came_due, "step|")
        for kind, subjects in due.items():
            for subject in subjects:
                with _alone(f"{kind}|{subject}"):
                    _ERRANDS[kind](subject)
        if found["observed"]:
            learning.learn()
        if registry.catalog(found["revision"]).trials:
            rolling_out.tend()
        more = self._backlogs.tend(found["down"], registry.catalog(found["revision"]))
        return 0 if more or found["more"] else _TICK_S


def _lease_ran_out(progress: Progress, step: Step) -> None:
    if step.place == "running":
        catalog = registry.catalog(progress.revision)
        launch(settle(progress.task, step, outcomes.lost(), catalog, if_expired=True).progress, hopeful=False)


def _step_came_due(progress: Progress, step: Step) -> None:
    if step.status == "ROUTING" or (step.status == "PENDING" and not step.waits_for):
        progress.ready.append(step)
    elif step.due_at is None or step.due_at > progress.now:
        return  # it moved on after the sweep saw it
    elif step.status == "RETRYING":
        progress.ready.append(step)
    elif step.place == "deferred":
        catalog = registry.catalog(progress.revision)
        terms = Terms.of(step, catalog)
        launch(settle(progress.task, step, outcomes.timed_out(terms.timeout_ms, terms.policy), catalog).progress)
    elif step.handover:
        decisions.expire(progress.task, step)


def _each_step(refs: Iterable[str], handle: Callable[[Progress, Step], None], prefix: str) -> None:
    for task_id, step_ids in keys.steps_by_task(refs).items():
        with _alone(*(f"{prefix}{task_id}|{step_id}" for step_id in step_ids)):
            progress, steps = ledger.look(task_id, step_ids)
            for step in steps:
                handle(progress, step)
            launch(progress)


_ERRANDS: dict[str, Callable[[str], object]] = {
    "deadline": ledger.look,
    "ended": completion_hooks.after_task,
    "summary": completion_hooks.summarize,
    "handover": completion_hooks.announce_handover,
}


@contextmanager
def _alone(*entries: str) -> Iterator[None]:
    """One task's trouble must not hold up the others. It comes due again, unless the task is gone."""
    try:
        yield
    except StoreUnavailable:
        raise
    except Exception as error:
        if isinstance(error, ReachError) and error.code == "task_not_found":
            store.exchange(("ZREM", keys.DUE, *entries), ("ZREM", keys.LEASES, *entries))
        else:
            log.error("the sweeper failed", entry=entries[0], **frames(error))
