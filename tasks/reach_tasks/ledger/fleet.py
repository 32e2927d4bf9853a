"""The stored fleet, and each process's copy of it. Scripts report the revision, so a copy is never polled."""

import difflib
import json
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from reach_routing.common.payload import Object, dumps
from reach_routing.fleet.access import Caller
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog, ShadowStage
from reach_routing.model.fleet import Fleet
from reach_routing.rollouts.rollouts import Rollout, Rollouts, overruled
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.tenants import changed_limits, declared_usage
from reach_tasks.settings import settings

KEPT_REVISIONS = 500


@dataclass(frozen=True)
class Stored:
    """A revision's content. `applied` names the agents that came from a fleet file."""

    fleet: Fleet
    applied: frozenset[str] = frozenset()
    rollouts: Rollouts = field(default_factory=dict)

    @classmethod
    def read(cls, document: bytes | None) -> "Stored":
        content = json.loads(document or '{"fleet": {}, "applied": []}')
        rollouts = {each["capability"]: Rollout.model_validate(each) for each in content.get("rollouts", ())}
        return cls(Fleet.model_validate(content["fleet"]), frozenset(content["applied"]), rollouts)

    def catalog(self, revision: int) -> Catalog:
        catalog = Catalog(self.fleet, revision)
        for name, each in self.rollouts.items():
            if each.is_shadow:
                catalog.shadows[name] = ShadowStage(each.id, each.candidate, each.shadow or 0)
            elif each.is_running:
                catalog.trials[name] = each.id, each.stage
        return catalog

    def text(self) -> str:
        rollouts = [each.model_dump(mode="json", exclude_unset=True) for each in self.rollouts.values()]
        return dumps({"fleet": self.fleet.written(), "applied": sorted(self.applied), "rollouts": rollouts})


@dataclass(frozen=True)
class Change:
    before: Stored
    after: Stored
    revision: int
    warnings: tuple[str, ...] = ()
    #: Of the steps that waited for the agents that it removed: those that another agent can take, and the rest.
    moving_steps: int = 0
    failing_steps: int = 0

    @property
    def diff(self) -> str:
        return diff(self.before.fleet, self.after.fleet)

    def report(self) -> Object:
        before, after = ({card.agent_id for card in each.fleet.agents} for each in (self.before, self.after))
        steps = {"moving_steps": self.moving_steps, "failing_steps": self.failing_steps}
        shown = {"revision": self.revision, "diff": self.diff, "warnings": list(self.warnings)}
        return shown | {"removed": sorted(before - after), **steps}


class StoredFleet:
    def __init__(self, redis: Connection) -> None:
        self._redis, self._loading = redis, threading.Lock()
        self._current: tuple[Catalog, Stored] | None = None

    def catalog(self, revision: int | None = None) -> Catalog:
        """The cached copy, loaded again if `revision` shows it to be out of date."""
        if self._current and revision in (None, self._current[0].revision):
            return self._current[0]
        return self.fresh_and_stored()[0]

    def fresh(self) -> Catalog:
        return self.fresh_and_stored()[0]

    def with_rights(self, caller: Caller) -> Caller:
        """An agent's rights are on its card, not its token."""
        if caller.role != "agent":
            return caller
        card = self.fresh().cards.get(caller.name)
        return Caller.of_agent(card).model_copy(update={"tenants": caller.tenants}) if card else caller

    def fresh_and_stored(self) -> tuple[Catalog, Stored]:
        [revision] = self._redis.exchange(("HGET", keys.FLEET, "revision"))
        if self._current and self._current[0].revision == int(revision or 0):
            return self._current
        [[revision, document]] = self._redis.exchange(("HMGET", keys.FLEET, "revision", "document"))
        with self._loading:
            if not self._current or self._current[0].revision != int(revision or 0):
                stored = Stored.read(document)
                self._current = stored.catalog(int(revision or 0)), stored
            return self._current

    def change(
        self,
        edit: Callable[[Stored, int], Stored],
        author: str,
        action: str,
        *,
        by_heartbeat: bool = False,
        dry_run: bool = False,
    ) -> Change:
        """Store `edit(current, its revision)`. If another change gets in first, `edit` runs again on top of it."""
        while True:
            current, before = self.fresh_and_stored()
            after = edit(before, current.revision)
            new = Catalog(after.fleet)
            after = replace(after, rollouts=overruled(after.rollouts, new, author))
            text = after.text()
            settings().check("max_fleet_bytes", len(text.encode()), "the fleet")
            if dry_run or text == before.text():
                return Change(before, after, current.revision)
            Stored.read(text.encode())  # a fleet that cannot be read back would stop every process
            handover = after.fleet.handover
            args = {
                "revision": current.revision,
                "document": text,
                "entry": dumps({"author": author, "action": action, "diff": diff(before.fleet, after.fleet)}),
                "limits": {
                    card.agent_id: _limits(card, current, new, by_heartbeat) for card in _affected(current, new)
                },
                "removed": list(current.cards.keys() - new.cards.keys()),
                "at_most_once": list(new.at_most_once),
                "handover_expires_ms": handover.expires_ms,
                "handover_notifies": 1 if handover.notify_url else None,
                "schedules": {name: each.timing for name, each in after.fleet.schedules.items()},
                "kept_documents": KEPT_REVISIONS,
                **changed_limits(before.fleet, after.fleet),
            }
            reply = self._redis.run("save_fleet", args)
            if "revision" in reply:
                return Change(before, after, reply["revision"])

    def known_files(self) -> set[str]:
        """The digests of the fleet file that was last applied, and of the one that the last start had."""
        [found] = self._redis.exchange(("HMGET", keys.FLEET, "applied_file", "start_file"))
        return {digest.decode() for digest in found if digest}

    def remember_file(self, use: Literal["applied_file", "start_file"], digest: str) -> None:
        """Kept beside the revisions, so that a rollback leaves it alone."""
        self._redis.exchange(("HSET", keys.FLEET, use, digest))

    def revisions(self) -> list[Object]:
        """Each one's number, time, author, action and diff."""
        numbers = sorted(map(int, self._redis.ask("HKEYS", keys.REVISIONS)), reverse=True)
        entries = self._redis.exchange(*(("HGET", keys.REVISIONS, number) for number in numbers))
        return [
            {"revision": number, **json.loads(entry)} for number, entry in zip(numbers, entries, strict=True) if entry
        ]

    def revision(self, number: int) -> Object | None:
        entry = self._redis.ask("HGET", keys.REVISIONS, number)
        return {"revision": number, **json.loads(entry)} if entry else None

    def at_revision(self, number: int) -> Stored | None:
        document = self._redis.ask("HGET", keys.DOCUMENTS, number)
        return Stored.read(document) if document else None


def _affected(old: Catalog, new: Catalog) -> Collection[Card]:
    if old.fleet.circuit_breaker != new.fleet.circuit_breaker:
        return new.cards.values()
    return [card for card in new.cards.values() if card != old.cards.get(card.agent_id)]


def _limits(card: Card, old: Catalog, new: Catalog, by_heartbeat: bool) -> Object:
    """The part of a card that the scripts enforce."""
    breaker, before = new.breaker_policy(card), old.cards.get(card.agent_id)
    return {
        "registered": 1,
        "max_concurrency": card.max_concurrency,
        "interval_ms": card.call_interval_ms,
        "open_ms": breaker.open_timeout_ms,
        "max_probes": breaker.half_open_max_calls,
        "quota": card.quota,
        "declared": declared_usage(card),
        "rate_changed": before is not None and before.rate_limit != card.rate_limit,
        "stops_heartbeats": not by_heartbeat and before is not None and before.endpoint != card.endpoint,
    }


def diff(before: Fleet, after: Fleet) -> str:
    """A unified diff of the parts that differ."""
    from reach_routing.fleet.writing import as_yaml  # a producer never needs YAML

    old, new = before.written(), after.written()
    cards = [{card["agent_id"]: card for card in fleet.pop("agents", [])} for fleet in (old, new)]
    for fleet, own, other in ((old, *cards), (new, *reversed(cards))):
        fleet["agents"] = [card for agent_id, card in sorted(own.items()) if other.get(agent_id) != card]
    sections = [name for name in Fleet.model_fields if (old.get(name) or None) != (new.get(name) or None)]
    texts = [as_yaml({name: fleet[name] for name in sections if fleet.get(name)}) for fleet in (old, new)]
    lines = difflib.unified_diff(texts[0].splitlines(), texts[1].splitlines(), lineterm="", n=12)
    return "\n".join("…" if line.startswith("@@") else line for line in list(lines)[3:])
