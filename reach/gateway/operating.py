"""Routes for a fleet that is live: rollouts, feedback, pauses, stats and the doctor."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from reach.gateway.answering import answer
from reach.gateway.blocking import blocking
from reach.gateway.guard import Admin, Anyone, Operator
from reach.gateway.shapes import AgentRow
from reach_routing.common.fields import CapabilityName, Model
from reach_routing.rollouts.rollouts import Proposal
from reach_tasks.comparing import pairs
from reach_tasks.fleet import pausing, rolling_out
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import feedback
from reach_tasks.reports import doctor, overview, stats
from reach_tasks.reports.findings import Finding

router = APIRouter(prefix="/v1", tags=["operating"])


class Feedback(Model):
    rating: feedback.Rating
    #: From an operator: where this free-text task should have gone.
    capability: CapabilityName | None = None


class Rated(BaseModel):
    task_id: str
    rating: feedback.Rating
    counted: bool
    taught: str | None = None


class RolloutReport(BaseModel):
    rollout_id: str
    capability: str
    candidate: str
    incumbents: list[str]
    state: Literal["running", "promoted", "rolled_back"]
    reason: str
    steps: list[float]
    stage: int
    share: float
    window: int
    compared: int
    needed: int = Field(description="The window; more, once a candidate that looks worse has filled it.")
    evidence: dict[str, Any]
    cost_factor: float
    shadow: bool
    shadow_percent: float | None
    passed_shadow: bool
    comparison: dict[str, Any] | None


class Stats(BaseModel):
    since: int
    tasks: int
    first_touch_success: float | None
    workflow_completion: float | None
    handover_rate: float | None
    mean_recovery_ms: float | None
    agents: list[dict[str, Any]]


@router.post("/tasks/{task_id}/feedback", response_model=Rated)
async def rate(task_id: str, body: Feedback, caller: Anyone) -> Response:
    """The first rating of a task counts. An operator's `capability` teaches the matcher, whoever rated first."""
    return answer(await blocking(feedback.rate, task_id, body.rating, caller, body.capability))


@router.get("/rollouts", response_model=list[RolloutReport])
async def list_rollouts(caller: Operator) -> Response:
    """The latest rollout of each capability."""
    return answer(await blocking(rolling_out.statuses))


@router.post("/rollouts", status_code=201, response_model=RolloutReport)
async def start_rollout(proposal: Proposal, caller: Admin) -> Response:
    return answer(await blocking(rolling_out.start, proposal, caller.name), 201)


@router.get("/rollouts/{capability}", response_model=RolloutReport)
async def rollout_status(capability: str, caller: Operator) -> Response:
    return answer(await blocking(rolling_out.status, capability))


@router.post("/rollouts/{capability}/abort", response_model=RolloutReport)
async def abort_rollout(capability: str, caller: Admin, rollout_id: str | None = None) -> Response:
    """With `rollout_id`, it is refused if the capability's latest rollout is another."""
    return answer(await blocking(rolling_out.abort, capability, caller.name, rollout_id))


@router.get("/comparisons", response_model=list[dict[str, Any]])
async def list_comparisons(caller: Operator) -> Response:
    """The latest 20 comparisons, from `reach compare` and from shadow stages, newest first."""
    return answer(await blocking(pairs.summaries))


@router.get("/comparisons/{comparison_id}", response_model=dict[str, Any])
async def read_comparison(
    comparison_id: str, caller: Operator, limit: Annotated[int, Query(ge=1, le=200)] = 20
) -> Response:
    """One comparison, with up to `limit` of the pairs that differ, the candidate's worst first."""
    return answer(await blocking(pairs.report, comparison_id, limit))


@router.post("/agents/{agent_id}/pause", response_model=AgentRow)
async def pause_agent(agent_id: str, caller: Operator) -> Response:
    await blocking(pausing.set_paused, agent_id, True)
    return answer(await blocking(overview.agent, agent_id))


@router.post("/agents/{agent_id}/resume", response_model=AgentRow)
async def resume_agent(
    agent_id: str, caller: Operator, paused_before: Annotated[int | None, Query(ge=0, le=10**15)] = None
) -> Response:
    """With `paused_before` (the `now` of `GET /v1/console`), it is refused if a later pause is in force."""
    await blocking(pausing.set_paused, agent_id, False, paused_before)
    return answer(await blocking(overview.agent, agent_id))


@router.get("/stats", response_model=Stats)
async def get_stats(caller: Operator, since_ms: Annotated[int, Query(ge=0)] = 24 * stats.HOUR_MS) -> Response:
    return answer(await blocking(stats.stats, since_ms))


@router.get("/doctor", response_model=list[Finding])
async def diagnose(caller: Operator, capability: str | None = None) -> Response:
    """The findings of `reach doctor`. Agents' endpoints are tried from this gateway."""
    # It waits for agents to accept connections, so it must not hold one of the ledger's threads.
    return answer(await run_in_threadpool(doctor.diagnose, open_ledger(), capability))
