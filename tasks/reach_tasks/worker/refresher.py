"""In an agent's worker: following changes in what its server lists."""

from dataclasses import replace
from typing import Self

from reach_routing.common.errors import Mistake, ReachError, StoreUnavailable
from reach_routing.fleet import changes, discovery
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog
from reach_tasks.fleet.survey import NoListing, ask
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.fleet import Stored
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import log
from reach_tasks.worker.loop import run_for_ever

_IDLE_S, _LONGEST_PAUSE_MS = 5.0, 3_600_000


class Refresher:
    """Keeps a card in step with its server's list. Of an agent's workers, whichever comes first takes the turn."""

    def __init__(self, ledger: Ledger, agent_id: str) -> None:
        self.ledger, self._is_stopped = ledger, False
        self._agent_id, self._said, self._changes_in_a_row = agent_id, list[str](), 0

    def start(self) -> Self:
        run_for_ever("refresher", self._refresh_if_due)
        return self

    def stop(self) -> None:
        self._is_stopped = True

    def _refresh_if_due(self) -> float | None:
        if self._is_stopped:
            return None
        catalog = self.ledger.fleet.fresh()
        if not (card := catalog.cards.get(self._agent_id)) or not card.is_discovered:
            return _IDLE_S
        try:
            if self._take_turn(card):
                self._refresh(card, catalog)
        except StoreUnavailable:
            raise
        except ReachError as error:
            self._say([error.message])
        return min(card.refresh_ms / 4000, _IDLE_S)

    def _take_turn(self, card: Card) -> bool:
        # Each change is a revision, so a list that is different every time is read less and less often.
        slowed_ms = min(card.refresh_ms << min(max(self._changes_in_a_row - 2, 0), 20), _LONGEST_PAUSE_MS)
        pause_ms = max(card.refresh_ms, slowed_ms)
        return self.ledger.agents.take_refresh_turn(self._agent_id, pause_ms)

    def _refresh(self, card: Card, catalog: Catalog) -> None:
        if isinstance(listing := ask(card), NoListing):
            self._say([listing.cause])
            return

        def edit(current: Stored, revision: int) -> Stored:
            if old not in current.fleet.agents:  # whoever changed the card may have seen a newer list
                return current
            return replace(current, fleet=changes.register(current.fleet, new, settings()))

        old = next(each for each in catalog.fleet.agents if each.agent_id == card.agent_id)
        new, warnings = discovery.take(old, listing, catalog, unattended=True)
        self._changes_in_a_row = 0 if new == old else self._changes_in_a_row + 1
        try:
            if new != old:
                self.ledger.fleet.change(edit, "reach", f"follow what {card.agent_id} lists")
        except Mistake as mistake:
            warnings.append(f"its list cannot be followed: {mistake}")
        self._say(warnings)

    def _say(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._said:
                log.warning("its capabilities are not as its server has them", agent_id=self._agent_id, cause=warning)
        self._said = warnings
