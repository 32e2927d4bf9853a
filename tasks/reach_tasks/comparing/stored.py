"""`reach compare`: a comparison on the steps of stored tasks."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.steps import Status, Step
from reach_routing.rollouts.comparison import Answer, Comparison, copyable, offered
from reach_routing.rollouts.copy_limits import most_at_once
from reach_routing.selection.candidates import permitted
from reach_routing.selection.router import OUTAGES
from reach_tasks.comparing import copies, pairs
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.ledger.records import TaskView
from reach_tasks.lifecycle.shadowing import may_go_to

_MOST_OPEN, _POLL_S = 16, 0.05
#: Long enough for an autoscaler to start a worker.
_LONGEST_OUTAGE_S = 60

#: Told how many pairs are done, and what holds up the rest, if anything.
OnProgress = Callable[[int, str], None]


def compare(
    ledger: Ledger, capability: str, candidate: str, judge: str | None, wanted: Filter, limit: int, tell: OnProgress
) -> Object:
    """Compares on the newest `limit` steps that match, and returns when every copy has ended."""
    catalog = ledger.fleet.fresh()
    capability = copyable(catalog, offered(catalog, capability, candidate))
    judge = judge and copyable(catalog, judge)
    comparison = Comparison(id=os.urandom(6).hex(), capability=capability, candidate_id=candidate, judge=judge)
    steps = islice(_steps(ledger, comparison, wanted), limit)
    if (upcoming := next(steps, None)) is None:
        advice = "run some first, or widen the filters"
        raise ReachError("task_not_found", f"no stored task has a {capability} step by another agent; {advice}")
    ledger.comparisons.save(comparison)
    without_session = 0
    room, moved_at = min(most_at_once(catalog, candidate) or 1, _MOST_OPEN), time.monotonic()
    try:
        while True:
            before, still_open = comparison.compared, pairs.advance(ledger, comparison)
            if not (upcoming or still_open):
                break
            while upcoming and still_open < room:
                _send(comparison, *upcoming)
                without_session += upcoming[0].session_id is not None
                upcoming, still_open = next(steps, None), still_open + 1
            if not (outage := _outage(ledger, comparison)) or comparison.compared > before:
                moved_at = time.monotonic()
            elif time.monotonic() > moved_at + _LONGEST_OUTAGE_S:
                raise ReachError("agent_unavailable", f"{outage}; the comparison was given up")
            tell(comparison.compared, outage)
            time.sleep(_POLL_S)
    finally:
        pairs.close(ledger, comparison.id)
    return pairs.report(ledger, comparison.id) | {"without_session": without_session}


def _steps(ledger: Ledger, comparison: Comparison, wanted: Filter) -> Iterator[tuple[TaskView, Step, Answer]]:
    wanted = replace(wanted, capability=wanted.capability or comparison.capability, is_finished=True)
    for row in ledger.search.all(wanted):
        with ignoring("task_not_found"):
            task, steps = ledger.history.with_steps(row["task_id"], None)
            answers = copies.first_answers(ledger, task.id)
            for step in steps:
                is_call = step.capability == comparison.capability and step.id in answers and step.size is None
                if not is_call or step.history.forwards or step.status not in (Status.SUCCEEDED, Status.FAILED):
                    continue
                theirs = copies.answer_in(answers[step.id], step)
                is_wanted = wanted.agent in (None, theirs.agent_id, step.agent)
                is_anothers = comparison.candidate_id not in (theirs.agent_id, step.agent)
                if is_wanted and is_anothers and may_go_to(comparison.candidate_id, task, step, ledger.fleet.catalog()):
                    yield task, step, theirs


def _send(comparison: Comparison, task: TaskView, step: Step, theirs: Answer) -> None:
    try:
        copies.send(comparison, task, step, theirs, task.text(f"result:{step.id}"), {})
    except ReachError as error:
        if isinstance(error, StoreUnavailable) or error.code in ("budget_exceeded", "overloaded"):
            raise
        task.ledger.comparisons.count_dropped(comparison.id)


def _outage(ledger: Ledger, comparison: Comparison) -> str:
    catalog, judge = ledger.fleet.catalog(), comparison.judge or ""
    sides = [[comparison.candidate_id], sorted(permitted(catalog, judge, catalog.plain_route(judge)))]
    health = ledger.agents.health([agent_id for side in sides for agent_id in side])
    for side in filter(None, sides):
        if all(health[agent_id].outage not in (None, "throttled") for agent_id in side):
            return f"{side[0]}: {OUTAGES[health[side[0]].outage or '']}"
    return ""
