"""Sampling the live steps that a rollout's shadow stage copies."""

from reach_routing.common.payload import Object, dumps
from reach_routing.model.catalog import Catalog
from reach_routing.model.observations import NO_ANSWER, signal_of
from reach_routing.model.outcomes import Outcome
from reach_routing.model.steps import Step
from reach_routing.policy import sessions
from reach_routing.selection.candidates import Need, matching_route
from reach_routing.selection.ranking import draw
from reach_tasks.ledger.records import TaskView


def may_go_to(candidate: str, task: TaskView, step: Step, catalog: Catalog) -> bool:
    """False if a route with a `when` matches the step and omits the candidate, since it may exist to protect data."""
    route = matching_route(catalog, Need.of(task, step))[1]
    return route is None or route.when is None or candidate in route.agents


def drawn(task: TaskView, step: Step, outcome: Outcome, catalog: Catalog) -> Object | None:
    """What `lua/finish.lua` adds to the list of steps to copy; None if this one is not copied."""
    stage = catalog.shadows.get(step.capability or "")
    if not stage or task.head.shadow or step.attempts != 1 or outcome.kind in NO_ANSWER:
        return None
    if step.history.forwards or outcome.forward_to or step.once or step.agent == stage.candidate:
        return None
    if draw(f"shadow {task.id} {step.id}") * 100 >= stage.percent or not (card := catalog.cards.get(stage.candidate)):
        return None
    if not may_go_to(stage.candidate, task, step, catalog):
        return None
    session = sessions.view(task.ledger.sessions.seen_by(task), card) if task.session_id else {}
    return {"comparison": stage.rollout_id, "signal": signal_of(outcome), "session": dumps(session)}
