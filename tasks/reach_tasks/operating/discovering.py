"""Asking agents what they offer: when their cards are stored, and from then on in their workers."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from reach_routing.errors import Mistake, ReachError
from reach_routing.fleets import changes, discovery
from reach_routing.fleets.cards import Card
from reach_routing.fleets.catalog import Catalog
from reach_routing.fleets.discovery import Listing, printable
from reach_routing.fleets.fleet import Fleet
from reach_tasks.protocols import protocol
from reach_tasks.protocols.call import Failed, errand
from reach_tasks.settings import settings
from reach_tasks.storage import keys, registry, store
from reach_tasks.storage.registry import Stored
from reach_tasks.storage.store import StoreUnavailable
from reach_tasks.telemetry.logs import frames, log

AnyFleet = TypeVar("AnyFleet", bound=Fleet)
_AT_ONCE = 16
_IDLE_S, _LONGEST_PAUSE_MS = 5.0, 3_600_000


@dataclass
class Silence:
    """Why there is no listing."""

    cause: str
    #: A header's secret is not set in this process, though the agent's worker may well have it.
    lacks_secret: bool = False


def ask(card: Card) -> Listing | Silence:
    try:
        with errand(card) as asking:
            return protocol(card.protocol).discover(asking)
    except Failed as failed:
        cause = " ".join(printable(failed.outcome.cause, 600).split())
        return Silence(f"cannot list what it offers at {card.endpoint} ({cause})")
    except ReachError as error:
        return Silence(error.message, lacks_secret=error.code == "invalid_settings")


class Survey:
    """What some cards' servers list. They are asked once, however often the change must be worked out again."""

    def __init__(self, cards: list[Card]) -> None:
        self.warnings: list[str] = []
        asked = {self._key(card): card for card in cards if card.is_discovered and card.endpoint}
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            self._answers = dict(zip(asked, pool.map(ask, asked.values()), strict=True))

    @staticmethod
    def _key(card: Card) -> tuple[str, str, str | None]:
        return card.agent_id, card.protocol, card.endpoint

    def complete(self, given: AnyFleet, current: Fleet) -> AnyFleet:
        """`given`, with what its servers list on their cards."""
        if not self._answers:
            return given
        sections = {name: getattr(given, name) for name in given.model_fields_set & {"routes", "aliases"}}
        unlisted = [card for card in given.agents if not card.is_discovered]
        catalog = Catalog(current.model_copy(update=sections | {"agents": [*current.agents, *unlisted]}))
        cards, self.warnings = [], []
        for index, card in enumerate(given.agents):
            try:
                cards.append(self._completed(card, catalog))
            except Mistake as mistake:
                raise mistake.under("agents", index) from None
        return given.model_copy(update={"agents": cards})

    def complete_one(self, card: Card, current: Fleet) -> Card:
        self.warnings = []
        return self._completed(card, Catalog(current)) if self._answers else card

    def _completed(self, card: Card, catalog: Catalog) -> Card:
        answer = self._answers.get(self._key(card))
        if answer is None:
            return card
        if isinstance(answer, Listing):
            card, warnings = discovery.take(card, answer, catalog)
            warnings += [] if card.discovered else ["it offers nothing that can be used yet"]
        elif last := discovery.known(card, catalog) or card.discovered:
            # An outage must not stop the very change that routes around it, nor a restore.
            card, warnings = discovery.keep(card, last), [f"{answer.cause}; it keeps the capabilities that it had"]
        elif answer.lacks_secret:
            card, warnings = discovery.keep(card, []), [f"{answer.cause}; its worker will list its capabilities"]
        else:
            raise Mistake(("endpoint",), f"{card.agent_id}: {answer.cause}")
        self.warnings += [f"{card.agent_id}: {warning}" for warning in warnings]
        return card


class Refresher:
    """Keeps a card in step with its server's list. Of an agent's workers, whichever comes first takes the turn."""

    def __init__(self, agent_id: str) -> None:
        self._agent_id, self._said, self._changes_in_a_row = agent_id, list[str](), 0

    def start(self) -> None:
        threading.Thread(target=self._run, name="refresher", daemon=True).start()

    def _run(self) -> None:
        while True:
            pause_s = _IDLE_S
            try:
                catalog = registry.fresh()
                if (card := catalog.cards.get(self._agent_id)) and card.is_discovered:
                    pause_s = min(card.refresh_ms / 4000, _IDLE_S)
                    if self._take_turn(card):
                        self._refresh(card, catalog)
            except StoreUnavailable:
                pass  # the sweeper reports it
            except ReachError as error:
                self._say([error.message])
            except Exception as error:
                log.error("the refresher failed", agent_id=self._agent_id, **frames(error))
            time.sleep(pause_s)

    def _take_turn(self, card: Card) -> bool:
        # Each change is a revision, so a list that is different every time is read less and less often.
        slowed_ms = min(card.refresh_ms << min(max(self._changes_in_a_row - 2, 0), 20), _LONGEST_PAUSE_MS)
        pause_ms = max(card.refresh_ms, slowed_ms)
        return bool(store.exchange(("SET", keys.REFRESHED + self._agent_id, "", "NX", "PX", pause_ms))[0])

    def _refresh(self, card: Card, catalog: Catalog) -> None:
        if isinstance(listing := ask(card), Silence):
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
                registry.change(edit, "reach", f"follow what {card.agent_id} lists")
        except Mistake as mistake:
            warnings.append(f"its list cannot be followed: {mistake}")
        self._say(warnings)

    def _say(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._said:
                log.warning("its capabilities are not as its server has them", agent_id=self._agent_id, cause=warning)
        self._said = warnings
