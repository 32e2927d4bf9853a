"""The transitions of a step, each one atomic script. The ledger is the truth; a Celery message is only a hint."""

from dataclasses import dataclass

from reach_routing.common.payload import Object
from reach_routing.model.observations import Observation, Recent
from reach_routing.model.orders import Order
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Step
from reach_routing.policy.sessions import Session, Writes
from reach_routing.selection.ranking import Health
from reach_tasks.ledger.records import Progress, TaskView
from reach_tasks.ledger.scripts import Script
from reach_tasks.settings import settings

_advance, _claim, _finish, _health, _look = map(Script, ("advance", "claim", "finish", "health", "look"))


@dataclass(slots=True)
class Claim:
    step: Step
    #: Its dependencies' results as JSON text; None when they are more than a join may gather.
    upstream: dict[str, str] | None
    #: A rate limit books calls slightly ahead.
    wait_ms: int
    signing_secret: str | None


def look(task_id: str, step_ids: list[str] | None = None, *, everything: bool = False) -> tuple[Progress, list[Step]]:
    reply = _look(task=task_id, steps=step_ids, all=everything)
    return Progress.opened(task_id, reply), [Step.model_validate(step) for step in reply.get("steps", ())]


def health(agent_ids: list[str]) -> dict[str, Health]:
    return {agent_id: Health(**fields) for agent_id, fields in _health(agents=agent_ids)["agents"].items()}


def health_in_detail(agent_ids: list[str]) -> dict[str, Object]:
    found: dict[str, Object] = _health(agents=agent_ids, in_detail=True)["agents"]
    return found


def recent_attempts(health: Object) -> list[Recent]:
    """From one agent's `health_in_detail`, newest first."""
    return [Recent(score == "1", int(at), float(ms)) for score, ms, at in map(str.split, health.get("recent", ()))]


def advance(task: TaskView, orders: list[Order], revision: int) -> Progress:
    return Progress.of(task, _advance(task=task.id, orders=orders, revision=revision))


def claim(
    task_id: str, step_id: str, agent_id: str, lease: str, secret: str, worker: str, once: dict[str, bool] | None
) -> tuple[Progress, Claim | None]:
    most = settings().max_gather_bytes
    reply = _claim(
        task=task_id,
        step=step_id,
        agent=agent_id,
        lease=lease,
        secret=secret,
        worker=worker,
        max_gather_bytes=most,
        once=once,
    )
    progress = Progress.opened(task_id, reply)
    if "step" not in reply:
        return progress, None
    progress.task.known |= reply["fields"]
    step = Step.model_validate(reply["step"])
    return progress, Claim(step, reply.get("upstream"), reply["wait_ms"], reply.get("signing_secret"))


def session_of(task: TaskView) -> Session:
    return Session.model_validate_json(task.text("session") or "{}")


def finish(
    task: TaskView,
    step: Step,
    order: Order,
    outcome: Outcome,
    *,
    label: str,
    agent_ms: float | None,
    agent_version: str | None,
    closes_breaker: bool,
    session: Writes | None,
    if_expired: bool,
    observation: Observation | None,
) -> Progress:
    """`label` is the capability that the attempt is counted under."""
    error = None if outcome.kind in (Kind.SUCCESS, Kind.DEFERRED) else {"code": outcome.code, "message": outcome.cause}
    attempt = {
        "outcome": outcome.kind,
        "label": label,
        "agent_ms": agent_ms,
        "agent_version": agent_version,
        "error": error,
        "blamed": outcome.blames_agent,
        "observation": observation and observation[:4],
    }
    reply = _finish(
        task=task.id,
        step=step.id,
        lease=step.lease,
        order=order,
        attempt=attempt,
        closes_breaker=closes_breaker,
        session=session,
        if_expired=if_expired,
        remote=outcome.remote
        and outcome.remote.model_copy(update={"agent": step.agent, "capability": step.capability}),
    )
    return Progress.of(task, reply)
