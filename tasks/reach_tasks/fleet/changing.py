"""Changing the stored fleet: apply or export a file, register or unregister a card."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Self

from reach_routing.common.fields import Count
from reach_routing.common.payload import Object, dumps
from reach_routing.fleet import changes
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet
from reach_routing.rollouts import rollouts
from reach_tasks.fleet import removal, revisions
from reach_tasks.fleet.replay import replay
from reach_tasks.fleet.survey import Survey
from reach_tasks.free_text.writing_systems import encoder_advice
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.fleet import Change, Stored
from reach_tasks.settings import settings

_EXPORT_AGAIN = "see `reach history`, then export it again, or remove its `revision` line to overwrite"


class FleetFile(Fleet):
    """An exported file carries the revision that it was taken from."""

    revision: Count | None = None

    def sections(self) -> Fleet:
        return Fleet.model_construct(**{name: getattr(self, name) for name in self.model_fields_set - {"revision"}})

    def digest(self) -> str:
        """Of what it says, whatever its comments and layout."""
        return hashlib.sha256(dumps(self.sections().written()).encode()).hexdigest()

    def with_current_classes(self, classes: Collection[Card]) -> Self:
        """An export has a copy of each Python agent's card, and the class may have changed since."""
        cards = {card.agent_id: card for card in classes}
        if cards.keys().isdisjoint(card.agent_id for card in self.agents):
            return self
        agents = [cards.get(card.agent_id, card) if card.protocol == "python" else card for card in self.agents]
        return self.model_copy(update={"agents": agents})


def apply(
    ledger: Ledger,
    file: FleetFile,
    author: str,
    *,
    classes: Collection[Card] = (),
    prune: bool = False,
    force: bool = False,
    dry_run: bool = False,
    only_at: int | None = None,
) -> Object:
    """Gives the revision, the diff, the agents that an earlier apply set and this file lacks, and the routes kept."""
    digest = file.digest()
    file, survey = file.with_current_classes(classes), Survey(file.agents)
    named, kept = {card.agent_id for card in file.agents}, list[str]()

    def missing(current: Stored) -> frozenset[str]:
        return current.applied - named if "agents" in file.model_fields_set else frozenset()

    def edit(current: Stored, revision: int) -> Stored:
        revisions.check_unchanged(revision, only_at)
        if revision:  # an empty Redis takes a file of any revision, which restores a backup
            revisions.check_unchanged(revision, file.revision, _EXPORT_AGAIN)
        served = changes.with_classes(current.fleet, classes) if classes else current.fleet
        if file.revision is not None and file.sections().written() == served.written() == current.fleet.written():
            return current  # an unedited export is not checked again, and does not mark agents as applied
        current = replace(current, fleet=served)
        removed = missing(current) if prune else frozenset()
        applied = (current.applied | {card.agent_id for card in file.agents if card.protocol != "python"}) - removed
        given, trials = survey.complete(file, current.fleet).sections(), current.rollouts
        if "routes" in file.model_fields_set and file.revision is None:  # an export has seen every rollout
            given, honoured = rollouts.kept_in(given, trials, Catalog(current.fleet), removed)
            kept[:] = honoured
            # Once the file has a rollout's new targets, writing the old ones again is a real change.
            trials = {name: each.but(outdated=[]) for name, each in trials.items()} | honoured
        return Stored(changes.apply(current.fleet, given, settings(), removed), applied, trials)

    change = removal.change(ledger, edit, author, "apply", force=force, dry_run=dry_run)
    if file.model_fields_set and not dry_run:
        ledger.fleet.remember_file("applied_file", digest)
    advice = encoder_advice(change.after.fleet)
    return {
        **change.report(),
        "not_in_file": [] if prune else sorted(missing(change.before)),
        "kept_routes": kept,
        "warnings": [*survey.warnings, *([advice] if advice else [])],
    } | ({"replay": replay(ledger, Catalog(change.before.fleet), Catalog(change.after.fleet))} if dry_run else {})


def apply_at_start(ledger: Ledger, file: FleetFile, author: str, *, classes: Collection[Card] = ()) -> Object:
    """Skips a file that is not new, since applying it again would undo every change made since, a rollback too."""
    skipped = bool(file.model_fields_set) and file.digest() in ledger.fleet.known_files()
    report = apply(ledger, FleetFile() if skipped else file, author, classes=classes)
    if file.model_fields_set:
        ledger.fleet.remember_file("start_file", file.digest())
    return report | {"skipped": skipped}


def check(file: FleetFile, classes: Collection[Card], survey: Survey, onto: Fleet) -> None:
    """Refuses as `apply` would with `onto` stored."""
    fleet = changes.with_classes(onto, classes)
    changes.apply(fleet, survey.complete(file.with_current_classes(classes), fleet).sections(), settings())


def register(
    ledger: Ledger, card: Card, author: str, vet: Callable[[Card | None], Card] | None = None, *, dry_run: bool = False
) -> Change:
    """`vet` is for a card that came over HTTP: given the card that it would replace, it gives the one to store."""

    def vetted(fleet: Fleet) -> Card:
        old = next((each.completed() for each in fleet.agents if each.agent_id == card.agent_id), None)
        return vet(old) if vet else card

    def edit(current: Stored, revision: int) -> Stored:
        new = survey.complete_one(vetted(current.fleet), current.fleet)
        return replace(current, fleet=changes.register(current.fleet, new, settings()))

    survey = Survey([vetted(ledger.fleet.fresh().fleet)])  # vetted first, since asking its server sends its headers
    change = ledger.fleet.change(
        edit, author, f"register {card.agent_id}", by_heartbeat=vet is not None, dry_run=dry_run
    )
    return replace(change, warnings=tuple(survey.warnings))


def unregister(ledger: Ledger, agent_id: str, author: str, *, force: bool = False) -> Change:
    def edit(current: Stored, revision: int) -> Stored:
        fleet = changes.unregister(current.fleet, agent_id, settings())
        return replace(current, fleet=fleet, applied=current.applied - {agent_id})

    return removal.change(ledger, edit, author, f"unregister {agent_id}", force=force)


def export(ledger: Ledger) -> Object:
    catalog = ledger.fleet.fresh()
    return {"revision": catalog.revision} | catalog.fleet.written()
