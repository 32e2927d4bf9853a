"""Which capability a sentence asks for. The matcher loads when it is first asked, and follows the fleet by itself."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from reach_routing.common.errors import not_installed
from reach_routing.free_text.negation import says_not_to
from reach_routing.free_text.wording import Example, Wording, clipped, examples, in_force, spoken, wording
from reach_routing.model.catalog import Catalog
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from reach_routing.free_text.classifier import Classifier
    from reach_routing.free_text.likeness import Reading
    from reach_tasks.free_text.encoder import Encoder

_loading = threading.Lock()
_matchers: dict[str, "Matcher"] = {}
Taught = tuple[Example, ...]


@dataclass
class Match:
    #: None when it is not sure, or the request says not to do it.
    capability: str | None
    #: Best first, with scores from 0 to 1.
    candidates: list[tuple[str, float]]


def everything(capability: str) -> bool:
    return True


def match(
    catalog: Catalog, text: str, listed: Callable[[str], bool] = everything, most: int = 5, taught: Taught = ()
) -> Match:
    """`listed` filters only the candidates, so that a forbidden capability is never replaced by the next best."""
    settings().check("max_request_chars", len(text), "the request")
    if not text.strip() or not catalog.offers:
        return Match(None, [])
    return matcher().match(catalog, text, listed, most, taught)


def matcher() -> "Matcher":
    name = settings().encoder
    with _loading:
        if name not in _matchers:
            _matchers[name] = Matcher(_encoder(name))
        return _matchers[name]


def _encoder(name: str) -> "Encoder":
    # Both are read on import. ONNX Runtime would report its use to its maker, and OpenBLAS would spin on every core.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        from reach_tasks.free_text.encoder import Encoder

        return Encoder(name)
    except ModuleNotFoundError as error:
        raise not_installed("free text", "text", error.name) from None


class _Fitted(NamedTuple):
    taught: Taught
    in_force: dict[str, Example]
    classifier: "Classifier"


class Matcher:
    def __init__(self, encoder: "Encoder") -> None:
        self.encoder = encoder
        self._fitting = threading.Lock()
        self._readings: dict[str, Reading] = {}
        self._latest: tuple[tuple[Wording, int], Classifier] | None = None
        #: A thread that still holds an older catalog does not undo the refit for a newer one.
        self._fitted: WeakKeyDictionary[Catalog, _Fitted] = WeakKeyDictionary()

    def match(
        self, catalog: Catalog, text: str, listed: Callable[[str], bool], most: int, taught: Taught = ()
    ) -> Match:
        from reach_routing.free_text.refusal import is_sure

        fitted, read = self._fitted_to(catalog, taught), clipped(text)
        ranked = fitted.classifier.ranked(self.encoder.read(read))
        # One example may be outvoted by its neighbours, but the very request that was corrected must not be.
        if known := fitted.in_force.get(read.casefold()):
            ranked = chain([(known.capability, 1.0)], (each for each in ranked if each[0] != known.capability))
        leaders = list(islice(ranked, 2))
        best, sure = leaders[0][0], is_sure(*(score for _, score in leaders)) or known is not None
        sure = sure and not says_not_to(text, spoken(best), examples(catalog, best) | ({read} if known else set()))
        candidates = ((name, round(score, 4)) for name, score in chain(leaders, ranked) if listed(name))
        return Match(best if sure else None, list(islice(candidates, most)))

    def classifier(self, catalog: Catalog, taught: Taught = ()) -> "Classifier":
        return self._fitted_to(catalog, taught).classifier

    def _fitted_to(self, catalog: Catalog, taught: Taught) -> _Fitted:
        if (fitted := self._fitted.get(catalog)) and fitted.taught is taught:
            return fitted
        with self._fitting:
            if not (fitted := self._fitted.get(catalog)) or fitted.taught is not taught:
                used = in_force(catalog, taught)
                classifier = self._fit(wording(catalog, used.values()), len(used))
                self._fitted[catalog] = fitted = _Fitted(taught, used, classifier)
            return fitted

    def _fit(self, said: Wording, taught: int) -> "Classifier":
        from reach_routing.free_text.classifier import Classifier

        if self._latest is None or self._latest[0] != (said, taught):
            texts = set(chain.from_iterable(said.values()))
            self._readings = {text: self._readings.get(text) or self.encoder.read(text) for text in texts}
            fleet = {name: [self._readings[text] for text in said[name]] for name in said}
            self._latest = (said, taught), Classifier(fleet, taught)
        return self._latest[1]
