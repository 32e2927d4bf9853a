"""Who is asking, and what they may do."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal, Self

from pydantic import BaseModel, model_validator

from reach_routing.common.errors import ReachError
from reach_routing.common.fields import Model, Name, Patterns, matches
from reach_routing.fleet.discovery import confined
from reach_routing.model.cards import Capability, Card
from reach_routing.model.tenants import DEFAULT_TENANT, RESERVED_PREFIX, own_tenant

Role = Literal["monitor", "producer", "operator", "admin", "agent"]


class Caller(BaseModel, frozen=True):
    name: str
    role: Role
    may_call: tuple[str, ...] = ("*",)
    #: For an agent's token; None allows what its card already has.
    offers: tuple[str, ...] | None = None
    #: For an agent's token: what it may put in its card's `may_call`.
    card_may_call: tuple[str, ...] = ()
    #: Patterns for the tenants that it may name, besides its own.
    tenants: tuple[str, ...] = ()

    @classmethod
    def of_agent(cls, card: Card) -> "Caller":
        return cls(name=card.agent_id, role="agent", may_call=tuple(card.may_call))

    @property
    def owner(self) -> str:
        """The name under which this caller's tasks, sessions and idempotency keys are stored."""
        return f"agent:{self.name}" if self.role == "agent" else self.name

    def may(self, capability: str) -> bool:
        return matches(capability, self.may_call)

    def check_calls(self, capabilities: Iterable[str]) -> None:
        if self.may_call == ("*",):
            return
        where = "its card's may_call" if self.role == "agent" else "its token's --may-call"
        for capability in capabilities:
            if not self.may(capability):
                raise denied(f"{self.name} may not call {capability}; see {where}")
        if not self.may_call:  # free text names no capability until it has been read
            raise denied(f"{self.name} may call nothing; see {where}")

    def check_tenant(self, tenant: str) -> None:
        """Letter case counts, as it does for a tenant's budget."""
        if tenant == own_tenant(self.owner):
            return
        if tenant.startswith(RESERVED_PREFIX):
            raise ReachError("invalid_params", f"tenant: names that start with {RESERVED_PREFIX} are Reach's own")
        if self.role != "admin" and not any(fnmatchcase(tenant, pattern) for pattern in self.tenants):
            raise denied(f"{self.name} may not name the tenant {tenant}; see its token's --tenants")

    @property
    def sees_all(self) -> bool:
        return self.role in ("operator", "admin")

    def sees_tenant(self, tenant: str) -> bool:
        is_named = not tenant.startswith(RESERVED_PREFIX) and any(fnmatchcase(tenant, each) for each in self.tenants)
        return self.sees_all or is_named or tenant == own_tenant(self.owner)

    def sees(self, owner: str) -> bool:
        return self.sees_all or owner == self.owner


class Grant(Model):
    """What a new token may do."""

    name: Name
    role: Role
    may_call: Patterns | None = None
    offers: Patterns | None = None
    tenants: Patterns = []

    @model_validator(mode="after")
    def _fits_role(self) -> Self:
        if self.role != "agent" and self.offers is not None:
            raise ValueError("only an agent's token offers anything")
        if self.role == "monitor" and (self.may_call is not None or self.tenants):
            raise ValueError("a monitor's token calls nothing")
        if self.name == DEFAULT_TENANT or self.name.startswith(RESERVED_PREFIX):
            raise ValueError(f"a token's name is its tenant, and {self.name} is reserved; choose another name")
        return self

    def holder(self) -> Caller:
        if self.role == "monitor":
            return Caller(name=self.name, role=self.role, may_call=())
        if self.role == "agent":  # its rights are those of its card
            return Caller.model_validate(dict(self) | {"may_call": (), "card_may_call": self.may_call or ()})
        return Caller.model_validate(dict(self) | {"may_call": ("*",) if self.may_call is None else self.may_call})


DIRECT = Caller(name="", role="admin")
"""The caller with no token: a program that uses Redis directly, and so has an admin's rights."""


def denied(cause: str) -> ReachError:
    return ReachError("permission_denied", cause)


def own_card(caller: Caller, new: Card, old: Card | None) -> Card:
    """An agent may describe itself, but never give itself more than an admin gave it.

    What only an admin grants is kept when the agent does not mention it, and so is an `at_most_once` mark.
    """
    if new.agent_id != caller.name:
        raise denied(f"this token registers {caller.name} only")
    old = old or Card.read({"agent_id": caller.name, "may_call": list(caller.card_may_call)})
    granted = old.model_fields_set & {"may_call", "scopes", "subscribes", "headers", "priority", "quota"}
    new = new.model_copy(update={field: getattr(old, field) for field in sorted(granted - new.model_fields_set)})
    before = {each.name: each for each in old.capabilities}
    for each in new.capabilities:
        if not (each.name in before if caller.offers is None else matches(each.name, caller.offers)):
            raise denied(f"{caller.name} may not offer {each.name}; see its token's --offers")
    for field in ("may_call", "scopes", "subscribes"):
        allowed = {*getattr(old, field), *(caller.card_may_call if field == "may_call" else ())}
        if added := set(getattr(new, field)) - allowed:
            raise denied(f"only an admin adds to {field}: {', '.join(sorted(added))}")
    if any(old.headers.get(name) != header for name, header in new.headers.items()):
        raise denied("only an admin adds to headers")
    if new.quota != old.quota:
        raise denied("only an admin sets quota")
    if new.priority > old.priority:
        raise denied("only an admin raises priority")
    capabilities = [_marked(each, before.get(each.name)) for each in new.capabilities]
    return confined(new.model_copy(update={"capabilities": capabilities}), old, caller.offers)


def _marked(new: Capability, old: Capability | None) -> Capability:
    forgotten = old and old.at_most_once and "at_most_once" not in new.model_fields_set
    return new.model_copy(update={"at_most_once": True}) if forgotten else new
