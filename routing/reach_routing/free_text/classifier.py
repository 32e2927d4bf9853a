"""A fleet's capabilities, ranked for a request."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from reach_routing.free_text import refusal
from reach_routing.free_text.likeness import Likeness, Reading
from reach_routing.free_text.ngrams import Rows
from reach_routing.free_text.regression import Regression

#: A fit's memory grows with the square of its texts, and its time with the capabilities too. A fleet with more
#: texts, or more texts times capabilities, gets a small fit for each request instead, on the nearest texts.
MOST_TEXTS, _MOST_WEIGHTS, _NEAREST = 1800, 400_000, 96


class Classifier:
    """It never changes once made, so threads may share it."""

    def __init__(self, fleet: Mapping[str, Sequence[Reading]], most_texts: int = MOST_TEXTS) -> None:
        """Takes each capability's texts, its name first."""
        self._names, self._likeness = list(fleet), Likeness(list(fleet.values()))
        counts = [len(texts) for texts in fleet.values()]
        self._sizes, self._labels = np.array(counts, dtype=np.float32), np.repeat(np.arange(len(fleet)), counts)
        self._is_name = np.diff(self._labels, prepend=-1) > 0
        small = sum(counts) <= most_texts and sum(counts) * len(fleet) <= _MOST_WEIGHTS
        self._whole = self._fit(np.arange(sum(counts))) if small else None

    def ranked(self, request: Reading) -> Iterator[tuple[str, float]]:
        """Every capability with its score, best first."""
        likeness = self._likeness.to(request)
        rows, regression, confused = self._whole or self._fit(np.argsort(-likeness, kind="stable")[:_NEAREST])
        scores, nearest = np.zeros(len(self._names)), np.maximum.reduceat(likeness, np.flatnonzero(self._is_name))
        log_odds, sizes = regression.log_odds(likeness[rows]), self._sizes[regression.classes]
        scores[regression.classes] = refusal.scores(log_odds, sizes, confused, request.trust)
        return ((self._names[place], float(scores[place])) for place in np.lexsort((-nearest, -scores)))

    def _fit(self, rows: Rows) -> tuple[Rows, Regression, float]:
        labels = self._labels[rows]
        regression = Regression(self._likeness.among(rows), labels, self._sizes[labels])
        # A name is no sample of what people say, and a text cannot be placed without a few of its kind.
        tried = ~self._is_name[rows] & (np.bincount(labels)[labels] >= 3)
        return rows, regression, refusal.confusion(regression.misplaced[tried])
