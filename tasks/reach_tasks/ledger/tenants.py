"""Tenants in the ledger: the limits that the scripts enforce, and where each tenant stands."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from reach_routing.common.payload import Object, dumps
from reach_routing.model.cards import Card
from reach_routing.model.fleet import Fleet
from reach_routing.model.quotas import Quota
from reach_routing.model.tenants import Tenant, limits_of
from reach_routing.model.usage import micros
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.hashes import read_hash

_PAGE = 200


class Spending(NamedTuple):
    """In millionths of a dollar."""

    day: int
    month: int
    reserved: int


class Unpriced(NamedTuple):
    """An agent's latest report, under a budget, of tokens with no price."""

    at: int
    model: str | None = None


class Tenants:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def steps(self) -> tuple[Counter[str], Counter[str]]:
        """By tenant: those that wait for an agent, and those that run."""
        counts: dict[str, Counter[str]] = {"waiting": Counter(), "running": Counter()}
        for field, count in read_hash(self._redis, keys.TENANT_STEPS).items():
            what, _, tenant = field.partition("|")
            counts[what][tenant] = int(count)
        return counts["waiting"], counts["running"]

    def spenders(self, month: int) -> list[str]:
        """Those that have spent anything in this month since 1970."""
        return list(read_hash(self._redis, f"{keys.SPENT}month:{month}"))

    def spending(self, tenants: Sequence[str]) -> dict[str, Spending]:
        pages = (tenants[first : first + _PAGE] for first in range(0, len(tenants), _PAGE))
        found = [each for page in pages for each in self._redis.run("read_tenants", {"tenants": page})["tenants"]]
        return {tenant: Spending(**each) for tenant, each in zip(tenants, found, strict=True)}

    def unpriced(self) -> dict[str, Unpriced]:
        return {
            agent_id: Unpriced(**json.loads(text)) for agent_id, text in read_hash(self._redis, keys.UNPRICED).items()
        }


def changed_limits(old: Fleet, new: Fleet) -> Object:
    """For `save_fleet.lua`: the tenants' and the quotas' limits as the scripts read them."""
    words = (word for name in new.tenants for word in (name, _of_tenant(limits_of(name, new.tenants))))
    return {
        "tenants": list(words) if old.tenants != new.tenants else None,
        "quotas": {name: _of_quota(quota) for name, quota in new.quotas.items() if old.quotas.get(name) != quota},
        "removed_quotas": list(old.quotas.keys() - new.quotas.keys()),
    }


def declared_usage(card: Card) -> str | None:
    """By capability: the most that one attempt uses."""
    declared = {
        each.name: _given(cost=each.max_cost_usd and micros(each.max_cost_usd), tokens=each.max_tokens)
        for each in card.capabilities
        if each.max_cost_usd is not None or each.max_tokens is not None
    }
    return dumps(declared) if declared else None


def _of_tenant(tenant: Tenant) -> str:
    budget = {"budget": micros(tenant.budget.usd), "per": tenant.budget.per} if tenant.budget else {}
    return dumps(_given(weight=tenant.weight, max_running=tenant.max_running) | budget)


def _of_quota(quota: Quota) -> str:
    requests, tokens = (rate and rate._asdict() for rate in (quota.request_rate, quota.token_rate))
    return dumps(_given(requests=requests, tokens=tokens, max_concurrency=quota.max_concurrency))


def _given(**fields: object) -> Object:
    return {name: value for name, value in fields.items() if value is not None}
