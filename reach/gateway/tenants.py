"""The route for where tenants stand."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from reach.gateway.answering import answer
from reach.gateway.blocking import blocking_slow
from reach.gateway.guard import Operator
from reach_tasks.reports import tenants

router = APIRouter(prefix="/v1", tags=["usage"])


class TenantRow(BaseModel):
    tenant: str
    waiting: int = Field(description="Its steps that wait for an agent, a turn or a limit.")
    running: int
    weight: float
    max_running: int | None
    per: Literal["day", "month"] = Field(description="The period of `spent_usd` and `budget_usd`, in UTC.")
    spent_usd: float
    reserved_usd: float
    budget_usd: float | None
    budget_used: float | None = Field(description="1 when the budget is spent.")


@router.get("/tenants", response_model=list[TenantRow])
async def list_tenants(
    caller: Operator,
    containing: Annotated[str, Query(description="Only those whose names have this text.")] = "",
    limit: Annotated[int | None, Query(ge=1)] = None,
) -> Response:
    """Each tenant that is in the fleet file, has work or has spent this month. Nearest to its budget first."""
    rows = await blocking_slow(tenants.standings)
    return answer([row for row in rows if containing.lower() in row["tenant"].lower()][:limit])
