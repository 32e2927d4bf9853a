"""`reach feedback`: what a task's owner thought of its result, and where an operator says that it should have gone."""

from typing import Literal

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import DIRECT, Caller, denied
from reach_routing.free_text.wording import Example, clipped, in_force
from reach_routing.model.observations import Observation
from reach_routing.model.steps import Status
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView, not_found
from reach_tasks.lifecycle import reading
from reach_tasks.settings import local_author

Rating = Literal["good", "bad"]


def rate(
    ledger: Ledger, task_id: str, rating: Rating, caller: Caller = DIRECT, capability: str | None = None
) -> Object:
    """The first rating of a task counts, once for each agent and capability that gave it a result.

    `capability` teaches the matcher, whoever rated first.
    """
    task, steps = ledger.history.with_steps(reading.checked_id(task_id), None)
    if not caller.sees(task.head.owner):
        raise not_found(task_id)
    may_rate = caller.role == "admin" or task.head.owner == caller.owner
    if not may_rate and capability is None:
        raise denied("only a task's owner or an admin may rate it")
    if not task.state.is_final:
        raise ReachError("task_unfinished", f"task {task_id} is {task.state.status}; rate it once it has ended")
    taught = {} if capability is None else {"taught": _teach(ledger, task, rating, capability, caller)}
    if not may_rate:
        return {"task_id": task_id, "rating": rating, "counted": False, **taught}
    served = {
        (step.capability, step.agent): step.history.trial
        for step in steps
        if step.status == Status.SUCCEEDED and step.capability and step.agent
    }
    observations = [Observation(*offer, rating, trial) for offer, trial in served.items()]
    ledger.history.bring_back(task_id)
    counts, is_this_one = ledger.tasks.rate(task_id, rating, caller.name or local_author(), observations)
    return {"task_id": task_id, "rating": counts, "counted": is_this_one, **taught}


def _teach(ledger: Ledger, task: TaskView, rating: Rating, capability: str, caller: Caller) -> str:
    if not caller.sees_all:
        raise denied("only an operator or an admin may teach the matcher, since it routes every caller's requests")
    if rating != "bad":
        raise ReachError("invalid_params", "a capability corrects a wrong match, so it goes with the rating bad")
    if not (request := clipped(task.text("request") or "")):
        raise ReachError("invalid_params", f"task {task.id} was not free text, so it has no request to learn from")
    name = ledger.fleet.fresh().exactly(capability)
    caller.check_calls([name])
    ledger.history.bring_back(task.id)
    ledger.examples.add(task, Example(task.id, request, name, caller.name or local_author(), ledger.server.now_ms()))
    return name


def examples(ledger: Ledger) -> list[Object]:
    """The taught examples, newest first. One is unused if its capability has gone, or a later one has its text."""
    taught = ledger.examples.fresh()
    used = {each.task_id for each in in_force(ledger.fleet.fresh(), taught).values()}
    return [each._asdict() | {"in_use": each.task_id in used} for each in reversed(taught)]


def forget(ledger: Ledger, task_id: str) -> Object:
    if not ledger.examples.forget(reading.checked_id(task_id)):
        raise ReachError("task_not_found", f"no example came from task {task_id}; `reach examples` lists them")
    return {"task_id": task_id, "forgotten": True}
