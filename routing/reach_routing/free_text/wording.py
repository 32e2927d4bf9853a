"""What a fleet says about each capability, and what operators have taught. The matcher learns nothing else."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from reach_routing.model.catalog import Catalog

Wording = dict[str, tuple[str, ...]]
"""Each capability's texts, its name first."""

_HEAD, _TAIL = 350, 150


class Example(NamedTuple):
    """A request that an operator has given to a capability."""

    task_id: str
    #: Clipped.
    request: str
    capability: str
    taught_by: str
    taught_at: int


def clipped(text: str) -> str:
    """The part of a text that is read. What a long one asks for stands at its start or its end."""
    text = " ".join(text.split())
    if len(text) > _HEAD + _TAIL:
        text = f"{text[:_HEAD]} {text[-_TAIL:]}"
    return text.encode(errors="replace").decode()


def in_force(catalog: Catalog, taught: Iterable[Example]) -> dict[str, Example]:
    """Each casefolded request's latest example, of those for a capability that is still offered."""
    named = (each._replace(capability=catalog.canonical(each.capability)) for each in taught)
    return {each.request.casefold(): each for each in named if each.capability in catalog.offers}


def wording(catalog: Catalog, taught: Iterable[Example] = ()) -> Wording:
    """Each capability's texts, sorted, so that a change of order or of an unrelated field causes no refit."""
    said: dict[str, set[str]] = {}
    for name, offers in catalog.offers.items():
        said[name] = set()
        for offer in offers.values():
            own = [offer.capability.description, *offer.capability.examples]
            card_speaks = not any(own) and len(offer.card.capabilities) == 1
            said[name].update(map(clipped, [offer.card.description or offer.card.name] if card_speaks else own))
    for alias in catalog.fleet.aliases:
        if (name := catalog.canonical(alias)) in said:
            said[name].add(spoken(alias))
    for each in taught:
        said[each.capability].add(each.request)
    return {name: (spoken(name), *sorted(said[name] - {"", spoken(name)})) for name in sorted(said)}


def examples(catalog: Catalog, name: str) -> set[str]:
    return {each for offer in catalog.offers[name].values() for each in offer.capability.examples}


def spoken(name: str) -> str:
    return re.sub(r"[._:/-]+", " ", name)
