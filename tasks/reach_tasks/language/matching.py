"""Which capability a sentence asks for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from reach_routing.catalog import Catalog
from reach_tasks.settings import settings


@dataclass
class Match:
    #: None when it is not sure.
    capability: str | None
    #: Best first, with scores from 0 to 1.
    candidates: list[tuple[str, float]]


def everything(capability: str) -> bool:
    return True


@cache
def _encoder(name: str) -> Any:
    from reach_tasks.language.encoder import Encoder

    return lru_cache(maxsize=4096)(Encoder(name).embed)


def match(catalog: Catalog, text: str, allowed: Callable[[str], bool] = everything, most: int = 5) -> Match:
    embed, scores = _encoder(settings().encoder), {}
    for name, offers in catalog.offers.items():
        said = [name, *(t for o in offers.values() for t in (o.capability.description, *o.capability.examples) if t)]
        scores[name] = max(0.0, *(float(embed(each) @ embed(text)) for each in said))
    ranked = sorted(scores.items(), key=lambda pair: -pair[1])
    sure = ranked and ranked[0][1] > 0.45 and allowed(ranked[0][0])
    return Match(ranked[0][0] if sure else None, [pair for pair in ranked if allowed(pair[0])][:most])
