"""Asking agents what they offer, as their cards are stored."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from reach_routing.common.errors import Mistake, ReachError
from reach_routing.fleet import discovery
from reach_routing.fleet.discovery import Listing, printable
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet
from reach_tasks.protocols import protocol
from reach_tasks.protocols.call import Failed, agent_request

AnyFleet = TypeVar("AnyFleet", bound=Fleet)
_AT_ONCE = 16


@dataclass
class NoListing:
    """Why an agent gave no list of its capabilities."""

    cause: str
    #: A header's secret is not set in this process, though the agent's worker may well have it.
    lacks_secret: bool = False


def ask(card: Card) -> Listing | NoListing:
    try:
        return protocol(card.protocol).discover(agent_request(card))
    except Failed as failed:
        cause = " ".join(printable(failed.outcome.cause, 600).split())
        return NoListing(f"cannot list what it offers at {card.endpoint or 'its stdio'} ({cause})")
    except ReachError as error:
        return NoListing(error.message, lacks_secret=error.code == "invalid_settings")


class Survey:
    """What some cards' servers list. They are asked once, however often the change must be worked out again."""

    def __init__(self, cards: list[Card]) -> None:
        self.warnings: list[str] = []
        asked = {self._key(card): card for card in cards if card.is_discovered and (card.endpoint or card.stdio)}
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
        elif card.stdio:  # only its worker can ask
            card, warnings = discovery.keep(card, discovery.known(card, catalog) or card.discovered or []), []
        elif last := discovery.known(card, catalog) or card.discovered:
            # An agent that is down must not block a change that routes around it, or a restore.
            card, warnings = discovery.keep(card, last), [f"{answer.cause}; it keeps the capabilities that it had"]
        elif answer.lacks_secret:
            card, warnings = discovery.keep(card, []), [f"{answer.cause}; its worker will list its capabilities"]
        else:
            raise Mistake(("endpoint",), f"{card.agent_id}: {answer.cause}")
        self.warnings += [f"{card.agent_id}: {warning}" for warning in warnings]
        return card
