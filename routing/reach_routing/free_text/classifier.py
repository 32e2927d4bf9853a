"""A fleet's capabilities, ranked for a request."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from reach_routing.free_text import refusal
from reach_routing.free_text.grouping import groups
from reach_routing.free_text.likeness import Likeness, Reading
from reach_routing.free_text.ngrams import Rows
from reach_routing.free_text.regression import Regression

#: A fit's memory grows with the square of its rows, so more texts than this share rows.
MOST_ROWS = 2000
#: Its time grows with the capabilities too. A fleet with more gets a small fit for each request, on the nearest texts.
MOST_CAPABILITIES, _NEAREST = 640, 96
#: A few corrections are no large share of even a small fleet.
_PRIOR_TEXTS = 200
_CELLS_AT_ONCE = 2_000_000


class _Fit(NamedTuple):
    texts: Rows
    #: Takes the mean of each row's texts.
    pooling: csr_array
    regression: Regression


class Classifier:
    """It never changes once made, so threads may share it."""

    def __init__(
        self,
        fleet: Mapping[str, Sequence[Reading]],
        taught: int = 0,
        most_rows: int = MOST_ROWS,
        most_capabilities: int = MOST_CAPABILITIES,
    ) -> None:
        """Takes each capability's texts, its name first, and how many of them all are corrections."""
        self._names, self._likeness = list(fleet), Likeness(list(fleet.values()))
        counts = [len(texts) for texts in fleet.values()]
        self._sizes, self._labels = np.array(counts, dtype=np.float32), np.repeat(np.arange(len(fleet)), counts)
        self._is_name = np.diff(self._labels, prepend=-1) > 0
        self._cohesion = refusal.cohesion(self._likeness.vectors, self._sizes)
        self._taught = taught / (sum(counts) + _PRIOR_TEXTS)
        own_vectors = np.split(self._likeness.vectors, np.cumsum(counts)[:-1])
        legible = [sum(each.legible for each in texts) / len(texts) for texts in fleet.values()]
        self._counted = np.array(list(map(refusal.size, own_vectors, legible)), dtype=np.float32)
        self._whole = None
        if len(fleet) <= most_capabilities:
            self._whole = self._fit(np.arange(sum(counts)), groups(self._likeness.vectors, self._labels, most_rows))

    def ranked(self, request: Reading) -> Iterator[tuple[str, float]]:
        """Every capability with its score, best first."""
        likeness = self._likeness.to(request)
        texts, pooling, regression = self._whole or self._fit_near(np.argsort(-likeness, kind="stable"))
        scores, nearest = np.zeros(len(self._names)), np.maximum.reduceat(likeness, np.flatnonzero(self._is_name))
        log_odds, sizes = regression.log_odds(pooling @ likeness[texts]), self._counted[regression.classes]
        scores[regression.classes] = refusal.scores(log_odds, sizes, self._cohesion, self._taught, request)
        return ((self._names[place], float(scores[place])) for place in np.lexsort((-nearest, -scores)))

    def _fit_near(self, nearest_first: Rows) -> _Fit:
        texts = nearest_first[:_NEAREST]
        return self._fit(texts, np.arange(len(texts)))

    def _fit(self, texts: Rows, rows: Rows) -> _Fit:
        """`rows` gives each text's row."""
        pooled = np.bincount(rows).astype(np.float32)
        labels = self._labels[texts[np.unique(rows, return_index=True)[1]]]
        pooling = csr_array((1 / pooled[rows], (rows, np.arange(len(texts)))))
        kernel = np.zeros((len(pooled), len(pooled)), dtype=np.float32)
        for part in np.array_split(np.argsort(rows), 1 + len(texts) ** 2 // _CELLS_AT_ONCE):
            own = np.unique(rows[part])
            kernel[own] += pooling[own][:, part] @ (pooling @ self._likeness.between(texts, texts[part])).T
        return _Fit(texts, pooling, Regression(kernel, labels, self._sizes[labels], pooled))
