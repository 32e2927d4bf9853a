"""Tenants: whom a task is for, and the limits that the fleet sets for each."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from reach_routing.common.errors import ReachError
from reach_routing.common.fields import Model, Positive, Text, Weight
from reach_routing.model.usage import Dollars, dollars

DEFAULT_TENANT = "default"
#: Reach's own tenants start with this, and take nothing from the fleet's `default`.
RESERVED_PREFIX = "reach."
#: For webhooks, summaries and envelope responses.
SYSTEM_TENANT = f"{RESERVED_PREFIX}system"
#: For copies, and their judges.
SHADOW_TENANT = f"{RESERVED_PREFIX}shadow"


def own_tenant(owner: str) -> str:
    """The tenant of a task that names none: its token's name, or `agent:ID`."""
    return owner or DEFAULT_TENANT


def _tenant_name(text: str) -> str:
    if not (text.isprintable() and re.fullmatch(r"\w[^\s|*?\[\]]{0,159}", text)):
        raise ValueError(
            f"{text[:170]!r} is not a tenant's name: start with a letter or a digit, "
            "and use up to 160 characters, with no space and none of | * ? [ ]"
        )
    return text


TenantName = Annotated[Text, AfterValidator(_tenant_name)]


class Budget(Model):
    usd: Dollars
    #: A calendar day or month, in UTC.
    per: Literal["day", "month"] = "month"


class Tenant(Model):
    """What the fleet says of one tenant."""

    weight: Annotated[Weight, Field(ge=0.001, le=10**6)] | None = None
    max_running: Positive | None = None
    budget: Budget | None = None


def limits_of(name: str, tenants: Mapping[str, Tenant]) -> Tenant:
    """A tenant's limits, with those of `default` for any that it does not set."""
    default = tenants.get(DEFAULT_TENANT) if not name.startswith(RESERVED_PREFIX) else None
    own = {field: value for field, value in tenants.get(name, ()) if value is not None}
    return (default or Tenant()).model_copy(update=own)


class Overrun(BaseModel, frozen=True):
    """A budget that has no room, in millionths of a dollar. It is a tenant's for a period, or else a task's."""

    most: int
    spent: int
    needs: int | None = None
    tenant: str | None = None
    per: str | None = None
    task: str | None = None

    @property
    def error(self) -> ReachError:
        whose = f"the tenant {self.tenant}" if self.tenant else f"task {self.task}"
        period = f" for this {self.per}" if self.per else ""
        needs = f", and this step reserves {dollars(self.needs)}" if self.needs else ""
        remedy = "raise it in the fleet file" if self.tenant else f"`reach retry {self.task} --budget-usd N` raises it"
        cause = f"{whose} has spent {dollars(self.spent)} of its budget of {dollars(self.most)}{period}{needs}"
        return ReachError("budget_exceeded", f"{cause}; {remedy}")
