"""`reach feedback`: what a task's owner thought of its result."""

from typing import Literal

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps
from reach_routing.fleet.access import DIRECT, Caller, denied
from reach_routing.model.observations import Observation
from reach_tasks.ledger import ledger, registry
from reach_tasks.ledger.records import not_found
from reach_tasks.ledger.scripts import Script
from reach_tasks.lifecycle import reading

Rating = Literal["good", "bad"]
_rate = Script("rate")


def rate(task_id: str, rating: Rating, caller: Caller = DIRECT) -> Object:
    """The first rating of a task counts, once for each agent and capability that gave it a result."""
    progress, steps = ledger.look(reading.checked_id(task_id), everything=True)
    if not caller.sees((task := progress.task).head.owner):
        raise not_found(task_id)
    if caller.role != "admin" and task.head.owner != caller.owner:
        raise denied("only a task's owner or an admin may rate it")
    if not task.state.is_final:
        raise ReachError("task_unfinished", f"task {task_id} is {task.state.status}; rate it once it has ended")
    served = {
        (step.capability, step.agent): step.history.trial
        for step in steps
        if step.status == "SUCCEEDED" and step.capability and step.agent
    }
    observations = [dumps(Observation(*offer, rating, trial)) for offer, trial in served.items()]
    reply = _rate(task=task_id, rating=rating, by=caller.name or registry.local_author(), observations=observations)
    if "gone" in reply:
        raise not_found(task_id)
    return {"task_id": task_id, "rating": reply["rating"], "counted": "recorded" in reply}
