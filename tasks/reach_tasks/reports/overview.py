"""The fleet as it is right now: what `reach list`, `reach capabilities` and `reach explain` show."""

import math
import os

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, encode
from reach_routing.fleet.access import DIRECT, Caller
from reach_routing.model.cards import Card
from reach_routing.model.catalog import TO_BE_PLANNED
from reach_routing.selection.candidates import Need
from reach_routing.selection.router import decide
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.agents import AgentState
from reach_tasks.lifecycle.launch import health_reader
from reach_tasks.settings import settings

_MOST_PLOTTED = 60


def agents(ledger: Ledger, cards: list[Card] | None = None) -> list[Object]:
    cards = sorted(ledger.fleet.fresh().cards.values(), key=lambda card: card.agent_id) if cards is None else cards
    health = ledger.agents.states([card.agent_id for card in cards])
    suspended = ledger.waits.by_agent()
    return [_row(card, health[card.agent_id]) | {"suspended": suspended.get(card.agent_id, 0)} for card in cards]


def agent(ledger: Ledger, agent_id: str) -> Object:
    return agents(ledger, [ledger.fleet.fresh().card(agent_id)])[0]


def _row(card: Card, health: AgentState) -> Object:
    recent = health.recent_attempts()
    times, ended = sorted(each.agent_ms for each in recent), health.succeeded + health.failed
    return {
        "agent_id": card.agent_id,
        "name": card.name,
        "version": card.version,
        "protocol": card.protocol,
        "capabilities": [capability.name for capability in card.capabilities],
        "standby": card.standby,
        "status": _status(health),
        **health.model_dump(include={"workers", "queued", "running", "breaker", "oldest_wait_ms"}),
        "backing_off": health.backing_off,
        "pace": health.limiting_pace(),
        "success_rate": round(health.succeeded / ended, 3) if ended else None,
        "has_recovered": health.long_streak > 0,
        "last_error": health.last_error and health.last_error.model_dump(),
        "mean_ms": round(sum(times) / len(times), 1) if times else None,
        "p95_ms": times[math.ceil(0.95 * len(times)) - 1] if times else None,
        "recent_ms": [each.agent_ms for each in reversed(recent[:_MOST_PLOTTED])],
    }


def _status(health: AgentState) -> str:
    if health.outage in ("paused", "offline"):
        return str(health.outage)
    if not health.workers:
        return "dead"
    if health.breaker != "closed":
        return "blocked"
    has_work = health.running or health.queued
    if health.backing_off or (has_work and health.failures and health.failed):
        return "retrying"
    return "running" if has_work else "idle"


def capabilities(ledger: Ledger, caller: Caller = DIRECT) -> list[Object]:
    """The capabilities that the caller may call."""
    catalog, caller = ledger.fleet.fresh(), ledger.fleet.with_rights(caller)
    aliases: dict[str, list[str]] = {}
    for alias in catalog.fleet.aliases:
        aliases.setdefault(catalog.canonical(alias), []).append(alias)
    rows = []
    for name, offers in sorted(catalog.offers.items()):
        if not caller.may(name):
            continue
        described = next((offer for offer in offers.values() if offer.capability.description), None)
        schema = next((offer.input_schema for offer in offers.values() if offer.input_schema), None)
        rows.append(
            {
                "name": name,
                "providers": list(offers),
                "description": described.capability.description if described else "",
                "aliases": aliases.get(name, []),
                "at_most_once": name in catalog.at_most_once,
                "input_schema": schema and schema.json,
            }
        )
    return rows


def explain(ledger: Ledger, capability: str, params: Object, metadata: Object, session_id: str | None) -> Object:
    """The decision that a task would get now. Nothing is stored."""
    encode(params, "params", settings())
    encode(metadata, "metadata", settings())
    catalog = ledger.fleet.fresh()
    name = catalog.resolve(capability)
    if name == TO_BE_PLANNED:
        raise ReachError("capability_not_found", f"no agent offers {capability}; the model would look for a synonym")
    need = Need(name.capability, params, metadata, only_agent=name.agent_id)
    decision = decide(catalog, need, health_reader(ledger), session_id or os.urandom(8).hex())
    chosen, why = decision.offer.agent_id, decision.explained()
    return {
        "capability": name.capability,
        "agent_id": chosen,
        "route": decision.route and decision.route.written(),
        "waits": why.get("waits"),
        "candidates": [{"agent_id": chosen, "lost": None}]
        + [{"agent_id": agent_id, "lost": reason} for agent_id, reason in decision.lost.items() if agent_id != chosen],
        "warnings": [name.warning] if name.warning else [],
    }
