"""Two versions of a Python agent may run side by side. The fleet has the card of the newest with a live worker."""

import math
import time
from functools import cached_property

from reach_routing.common.errors import Mistake
from reach_routing.common.payload import Object
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog, Offer
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks.fleet import changing
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.constants import LEASE_MS
from reach_tasks.settings import local_author
from reach_tasks.telemetry.logs import log

#: A worker announces its version each second. After a gap of this long, other versions may have lapsed along with it.
_OUTAGE_S = 2


class Version:
    """`digest` tells it from others, by code and card. `label` is a step's `agent_version`."""

    def __init__(self, ledger: Ledger, card: Card, digest: str, label: str) -> None:
        self.ledger = ledger
        self.card, self.digest, self.label = card, digest, label
        self._has_card, self._refused_at = False, -1
        self._announced_at, self._grace_until = math.inf, 0.0

    def check(self) -> None:
        """Before the class is loaded. If another version is live, the card is only checked, and is stored later."""
        if (
            self.ledger.agents.announce_version(self.card.agent_id, self.digest, is_live=False).others
            and self.card.agent_id in self.ledger.fleet.fresh().cards
        ):
            changing.register(self.ledger, self.card, local_author(), dry_run=True)
        else:
            self._store_card(is_live=False)

    def keep_up(self) -> None:
        """Says that this version is live, and stores its card if it has become the newest that is."""
        standing = self.ledger.agents.announce_version(self.card.agent_id, self.digest, is_live=True)
        self._has_card = standing.carded == self.digest
        now = time.monotonic()
        if now - self._announced_at > _OUTAGE_S:
            self._grace_until = now + LEASE_MS / 1000
        self._announced_at = now
        if standing.newest_is_away and now < self._grace_until:  # its workers have had no time to come back
            return
        if (
            standing.newest == self.digest
            and not self._has_card
            and self._refused_at != self.ledger.fleet.fresh().revision
        ):
            try:
                self._store_card(is_live=True)
            except Mistake as mistake:
                self._refused_at = self.ledger.fleet.catalog().revision
                log.warning("the fleet refuses this version's card", agent_id=self.card.agent_id, cause=str(mistake))

    def _store_card(self, *, is_live: bool) -> None:
        changing.register(self.ledger, self.card, local_author())
        self.ledger.agents.announce_version(self.card.agent_id, self.digest, is_live=is_live, has_card=True)
        self._has_card = True

    @cached_property
    def at_most_once(self) -> dict[str, bool]:
        return {each.name: True for each in self.card.capabilities if each.at_most_once}

    @cached_property
    def _offers(self) -> dict[str, Offer]:
        policy = self.ledger.fleet.catalog().fleet.retry_policy
        return {each.name: Offer(self.card, each, policy) for each in self.card.capabilities}

    def own_offer(self, capability: str, catalog: Catalog) -> Offer | None:
        """Its results are held to its own schema, where the stored card is another version's."""
        offer = self._offers.get(capability)
        is_on_card = self._has_card and self.card.agent_id in catalog.offers.get(capability, ())
        if offer and offer.fleet_policy != catalog.fleet.retry_policy:
            offer = self._offers[capability] = Offer(self.card, offer.capability, catalog.fleet.retry_policy)
        return None if is_on_card else offer

    def objection(self, tool: str, params: Object | None) -> Outcome | None:
        """Why this version must leave a step to another. With no `params`, they are not checked."""
        offer = self._offers.get(tool)
        if offer and not (params is not None and offer.input_schema and offer.input_schema.objection(params, "params")):
            return None
        return Outcome(Kind.UNSERVED, "agent_unavailable", did_not_happen=True, version=self.digest)
