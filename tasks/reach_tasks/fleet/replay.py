"""`apply --dry-run`: recent tasks, routed again by a fleet that is not stored yet."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from reach_routing.common.errors import ReachError, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.catalog import Catalog
from reach_routing.model.steps import Step
from reach_routing.policy.advance import seed_of
from reach_routing.selection.candidates import Need
from reach_routing.selection.ranking import Health
from reach_routing.selection.router import HealthReader, decide
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.ledger.records import TaskView
from reach_tasks.settings import settings

MOST_TASKS, _MOST_STEPS = 500, 50


def replay(ledger: Ledger, old: Catalog, new: Catalog) -> Object:
    """Every agent counts as up and idle, so that only what the file changes shows."""
    count, groups = 0, dict[tuple[str | None, ...], Object]()
    for row in islice(ledger.search.all(Filter()), MOST_TASKS):
        with ignoring("task_not_found"):  # expired since it was listed
            task, steps = ledger.history.with_steps(row["task_id"], None)
            changes = _changes(task, steps, old, new)
            for key, change in {(each["name"], each["was"], each["now"]): each for each in changes}.items():
                groups.setdefault(key, change | {"tasks": 0, "example": row["task_id"]})["tasks"] += 1
            count += 1
    return {"tasks": count, "changes": sorted(groups.values(), key=lambda group: -group["tasks"])}


def _changes(task: TaskView, steps: list[Step], old: Catalog, new: Catalog) -> Iterator[Object]:
    if task.head.name in old.fleet.workflows and task.state.workflow:
        try:
            Submission(workflow=task.head.name).plan(new, settings())
        except ReachError as error:
            yield {"name": task.head.name, "was": None, "now": None, "refused": str(error)}
            return
    if task.plan.is_planning or task.head.envelope:
        return
    for step in islice((step for step in steps if step.agent), _MOST_STEPS):
        (unchanged, _), (agent_id, refused) = _routed(task, step, old), _routed(task, step, new)
        if agent_id not in (unchanged, step.agent):
            yield {"name": task.head.asked or step.capability, "was": step.agent, "now": agent_id, "refused": refused}


def _routed(task: TaskView, step: Step, catalog: Catalog) -> tuple[str | None, str | None]:
    """The agent, or why there is none."""
    need = Need.of(task, step).afresh()
    try:
        if task.plan.node(step.id).whole:
            name = catalog.resolve(task.head.asked or need.capability)
            need = replace(need, capability=name.capability, only_agent=name.agent_id)
        else:
            need = replace(need, capability=catalog.exactly(need.capability))
        agents = HealthReader(lambda agent_ids: {agent_id: Health() for agent_id in agent_ids})
        return decide(catalog, need, agents, seed_of(task, step, need, catalog)).offer.agent_id, None
    except ReachError as error:
        return None, str(error)
