"""`reach feedback`: what a task's owner thought of its result."""

from typing import Literal

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import DIRECT, Caller, denied
from reach_routing.model.observations import Observation
from reach_routing.model.steps import Status
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import not_found
from reach_tasks.lifecycle import reading
from reach_tasks.settings import local_author

Rating = Literal["good", "bad"]


def rate(ledger: Ledger, task_id: str, rating: Rating, caller: Caller = DIRECT) -> Object:
    """The first rating of a task counts, once for each agent and capability that gave it a result."""
    task, steps = ledger.history.with_steps(reading.checked_id(task_id), None)
    if not caller.sees(task.head.owner):
        raise not_found(task_id)
    if caller.role != "admin" and task.head.owner != caller.owner:
        raise denied("only a task's owner or an admin may rate it")
    if not task.state.is_final:
        raise ReachError("task_unfinished", f"task {task_id} is {task.state.status}; rate it once it has ended")
    served = {
        (step.capability, step.agent): step.history.trial
        for step in steps
        if step.status == Status.SUCCEEDED and step.capability and step.agent
    }
    observations = [Observation(*offer, rating, trial) for offer, trial in served.items()]
    ledger.history.bring_back(task_id)
    counts, is_this_one = ledger.tasks.rate(task_id, rating, caller.name or local_author(), observations)
    return {"task_id": task_id, "rating": counts, "counted": is_this_one}
