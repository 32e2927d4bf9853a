"""Changing the stored fleet: apply a file, register or unregister a card, roll back."""

import json
from collections.abc import Callable

from reach_routing import changes
from reach_routing.cards import Card
from reach_routing.errors import ReachError
from reach_routing.fields import Count
from reach_routing.fleet import Fleet
from reach_routing.payload import Object
from reach_tasks import keys, registry, store
from reach_tasks.registry import Change, Stored
from reach_tasks.settings import settings


class FleetFile(Fleet):
    """An exported file carries the revision that it was taken from."""

    revision: Count | None = None

    def sections(self) -> Fleet:
        return Fleet.model_construct(**{name: getattr(self, name) for name in self.model_fields_set - {"revision"}})


def apply(
    file: FleetFile, author: str, *, prune: bool = False, dry_run: bool = False, only_at: int | None = None
) -> Object:
    """Gives the revision, the diff, and the agents that an earlier apply set and this file lacks."""
    named = {card.agent_id for card in file.agents}

    def missing(current: Stored) -> frozenset[str]:
        return current.applied - named if "agents" in file.model_fields_set else frozenset()

    def edit(current: Stored, revision: int) -> Stored:
        # An empty Redis takes a file of any revision: that is a restore.
        for expected in (only_at, file.revision if revision else None):
            if expected not in (None, revision):
                advice = "see `reach history`, then export it again, or remove its `revision` line to overwrite"
                raise ReachError(
                    "stale_revision", f"this is based on revision {expected}, and the fleet is at {revision}; {advice}"
                )
        if file.revision is not None and file.sections().written() == current.fleet.written():
            return current  # an untouched export adopts no agent, and answers for no provider that has left
        removed = missing(current) if prune else frozenset()
        fleet = changes.apply(current.fleet, file.sections(), settings(), removed)
        return Stored(fleet, (current.applied | {card.agent_id for card in file.agents if card.is_remote}) - removed)

    change = registry.change(edit, author, "apply", dry_run=dry_run)
    return {
        "revision": change.revision,
        "diff": change.diff,
        "removed" if prune else "not_in_file": sorted(missing(change.before)),
    }


def register(card: Card, author: str, vet: Callable[[Card | None], Card] | None = None) -> Change:
    """`vet` is for a card that came over HTTP: given the card that it would replace, it gives the one to store."""

    def edit(current: Stored, revision: int) -> Stored:
        new = (
            vet(next((each for each in current.fleet.agents if each.agent_id == card.agent_id), None)) if vet else card
        )
        return Stored(changes.register(current.fleet, new, settings()), current.applied)

    return registry.change(edit, author, f"register {card.agent_id}", by_heartbeat=vet is not None)


def unregister(agent_id: str, author: str) -> Change:
    def edit(current: Stored, revision: int) -> Stored:
        return Stored(changes.unregister(current.fleet, agent_id, settings()), current.applied - {agent_id})

    return registry.change(edit, author, f"unregister {agent_id}")


def export() -> Object:
    catalog = registry.fresh()
    return {"revision": catalog.revision} | catalog.fleet.written()


def history() -> list[Object]:
    """Newest first."""
    [found] = store.exchange(("HGETALL", keys.REVISIONS))
    rows = [
        {"revision": int(number)} | json.loads(entry) for number, entry in zip(found[::2], found[1::2], strict=True)
    ]
    return sorted(rows, key=lambda row: -row["revision"])


def rollback(revision: int, author: str) -> Change:
    """A new revision with the content of an old one."""
    [document] = store.exchange(("HGET", keys.DOCUMENTS, revision))
    if document is None:
        raise ReachError("revision_not_found", f"there is no revision {revision}; see `reach history`")
    return registry.change(lambda current, _: Stored.read(document), author, f"roll back to {revision}")
