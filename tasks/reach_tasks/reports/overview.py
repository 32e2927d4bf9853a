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
from reach_tasks.ledger import ledger, registry
from reach_tasks.lifecycle.launch import vitals
from reach_tasks.settings import settings

_PAGE, _MOST_PLOTTED = 100, 60


def agents(cards: list[Card] | None = None) -> list[Object]:
    cards = sorted(registry.fresh().cards.values(), key=lambda card: card.agent_id) if cards is None else cards
    health: dict[str, Object] = {}
    for first in range(0, len(cards), _PAGE):
        health |= ledger.health_in_detail([card.agent_id for card in cards[first : first + _PAGE]])
    return [_row(card, health[card.agent_id]) for card in cards]


def _row(card: Card, health: Object) -> Object:
    recent = ledger.recent_attempts(health)
    times, ended = sorted(each.agent_ms for each in recent), health["succeeded"] + health["failed"]
    return {
        "agent_id": card.agent_id,
        "name": card.name,
        "version": card.version,
        "protocol": card.protocol,
        "capabilities": [capability.name for capability in card.capabilities],
        "status": _status(health),
        **{name: health[name] for name in ("workers", "queued", "running", "breaker", "oldest_wait_ms")},
        "backing_off": health["backing_off"],
        "success_rate": round(health["succeeded"] / ended, 3) if ended else None,
        "last_error": health.get("last_error"),
        "mean_ms": round(sum(times) / len(times), 1) if times else None,
        "p95_ms": times[math.ceil(0.95 * len(times)) - 1] if times else None,
        "recent_ms": [each.agent_ms for each in reversed(recent[:_MOST_PLOTTED])],
    }


def _status(health: Object) -> str:
    if health.get("outage") in ("paused", "offline"):
        return str(health["outage"])
    if not health["workers"]:
        return "dead"
    if health["breaker"] != "closed":
        return "blocked"
    if health["backing_off"] or (health["failures"] and health["failed"]):
        return "retrying"
    return "running" if health["running"] or health["queued"] else "idle"


def capabilities(caller: Caller = DIRECT) -> list[Object]:
    """Those that the caller may call."""
    catalog, caller = registry.fresh(), registry.with_rights(caller)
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


def explain(capability: str, params: Object, metadata: Object, session_id: str | None) -> Object:
    """The decision that a task would get now. Nothing is stored."""
    encode(params, "params", settings())
    encode(metadata, "metadata", settings())
    catalog = registry.fresh()
    name = catalog.resolve(capability)
    if name == TO_BE_PLANNED:
        raise ReachError("capability_not_found", f"no agent offers {capability}; the model would look for a synonym")
    need = Need(name.capability, params, metadata, only_agent=name.agent_id)
    decision = decide(catalog, need, vitals(), session_id or os.urandom(8).hex())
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
