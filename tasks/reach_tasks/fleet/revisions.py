"""The fleet's numbered revisions: `reach history` and `reach rollback`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog
from reach_routing.rollouts import rollouts
from reach_routing.rollouts.rollouts import Rollout
from reach_tasks.fleet import removal
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.fleet import Change, Stored

T = TypeVar("T")


def revision(ledger: Ledger, number: int) -> Object:
    return _kept(ledger.fleet.revision(number), number)


def check_unchanged(revision: int, seen: int | None, advice: str = "look again") -> None:
    """Refuses a change whose author last saw another revision than the current one."""
    if seen not in (None, revision):
        cause = f"the fleet has changed since revision {seen}, and is at {revision}"
        raise ReachError("stale_revision", f"{cause}; {advice}")


def rollback(
    ledger: Ledger, number: int, author: str, *, force: bool = False, dry_run: bool = False, only_at: int | None = None
) -> Change:
    """A new revision with the content of an old one. `only_at` is the revision that its author last saw."""
    old = _kept(ledger.fleet.at_revision(number), number)

    def edit(current: Stored, revision: int) -> Stored:
        check_unchanged(revision, only_at)
        cards = {card.agent_id: card for card in current.fleet.agents}
        agents = [_where_it_runs(ledger, card, cards.get(card.agent_id)) for card in old.fleet.agents]
        fleet = old.fleet.model_copy(update={"agents": agents})
        for stage in _unjudged(old, current):
            fleet = rollouts.with_route(fleet, stage.but(state="rolled_back"), Catalog(fleet))
        ended = {  # a shadow stage may have changed no route, so restoring the routes would not end it
            name: each.but(state="rolled_back", reason=f"{author} rolled the fleet back to before it", outdated=[])
            for name, each in current.rollouts.items()
            if each.is_running and each.id not in {then.id for then in old.rollouts.values()}
        }
        return replace(old, fleet=fleet, rollouts=current.rollouts | ended)

    change = removal.change(ledger, edit, author, f"roll back to {number}", force=force, dry_run=dry_run)
    return replace(change, warnings=tuple(_effects_on_rollouts(old, change)))


def _unjudged(old: Stored, current: Stored) -> Iterator[Rollout]:
    """The stages in an old revision that have passed. Their candidates would get work with no judge."""
    for capability, then in old.rollouts.items():
        now = current.rollouts.get(capability)
        is_judged = now and now.is_running and now.route.targets == then.route.targets
        if then.is_running and not (then.is_shadow or is_judged):
            yield then


def _effects_on_rollouts(old: Stored, change: Change) -> Iterator[str]:
    before, after = Catalog(change.before.fleet), Catalog(change.after.fleet)
    for capability, rollout in change.before.rollouts.items():
        which = f"{rollout.candidate} for {capability}"
        if rollout.is_running and not change.after.rollouts[capability].is_running:
            yield f"this ends the rollout of {which}"
        elif rollout.is_undone_in(after) and not rollout.is_undone_in(before):
            yield f"this undoes the promotion of {which}"
    for stage in _unjudged(old, change.before):
        yield (
            f"that revision was a stage in the rollout of {stage.candidate}, which nothing would judge now, "
            f"so all of {stage.capability} goes to {', '.join(stage.incumbents)}"
        )


def _where_it_runs(ledger: Ledger, old: Card, current: Card | None) -> Card:
    """An agent that has registered another address, and sends heartbeats, is no longer at the old one."""
    has_moved = current and current.protocol == old.protocol and current.endpoint != old.endpoint
    if current and has_moved and ledger.agents.live_endpoint(current.agent_id) == current.endpoint:
        return old.model_copy(update={"endpoint": current.endpoint})
    return old


def _kept(found: T | None, number: int) -> T:
    if found is None:
        raise ReachError("revision_not_found", f"there is no revision {number}; see `reach history`")
    return found
