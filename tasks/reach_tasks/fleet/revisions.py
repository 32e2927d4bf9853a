"""The fleet's numbered revisions: `reach history` and `reach rollback`."""

import json
from dataclasses import replace

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.model.cards import Card
from reach_tasks.fleet import removal
from reach_tasks.ledger import keys, store
from reach_tasks.ledger.registry import Change, Stored


def history() -> list[Object]:
    """Newest first."""
    [found] = store.exchange(("HGETALL", keys.REVISIONS))
    rows = [_row(int(number), entry) for number, entry in zip(found[::2], found[1::2], strict=True)]
    return sorted(rows, key=lambda row: -row["revision"])


def revision(number: int) -> Object:
    return _row(number, _kept(keys.REVISIONS, number))


def rollback(
    number: int, author: str, *, force: bool = False, dry_run: bool = False, only_at: int | None = None
) -> Change:
    """A new revision with the content of an old one. `only_at` is the revision that its author last saw."""
    old = Stored.read(_kept(keys.DOCUMENTS, number))

    def edit(current: Stored, revision: int) -> Stored:
        if only_at not in (None, revision):
            cause = f"the fleet has changed since revision {only_at}, and is at {revision}; look again"
            raise ReachError("stale_revision", cause)
        cards = {card.agent_id: card for card in current.fleet.agents}
        agents = [_where_it_runs(card, cards.get(card.agent_id)) for card in old.fleet.agents]
        return replace(old, fleet=old.fleet.model_copy(update={"agents": agents}), rollouts=current.rollouts)

    return removal.change(edit, author, f"roll back to {number}", force=force, dry_run=dry_run)


def _where_it_runs(old: Card, current: Card | None) -> Card:
    """An agent that has registered another address, and sends heartbeats, is no longer at the old one."""
    has_moved = current and current.protocol == old.protocol and current.endpoint != old.endpoint
    if current and has_moved and _is_alive_there(current):
        return old.model_copy(update={"endpoint": current.endpoint})
    return old


def _is_alive_there(card: Card) -> bool:
    [(endpoint, until_ms)] = store.exchange(("HMGET", keys.AGENT + card.agent_id, "own_endpoint", "alive_until"))
    return (endpoint or b"").decode() == card.endpoint and float(until_ms or 0) > store.now_ms()


def _row(number: int, entry: bytes) -> Object:
    return {"revision": number, **json.loads(entry)}


def _kept(key: str, number: int) -> bytes:
    found: bytes | None = store.exchange(("HGET", key, number))[0]
    if found is None:
        raise ReachError("revision_not_found", f"there is no revision {number}; see `reach history`")
    return found
