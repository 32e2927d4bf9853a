"""How alike texts are, from 0 to 1: in meaning as far as the encoder can read them, and in letters for the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reach_routing.free_text.ngrams import Floats, Ngrams, Rows

#: The weight of meaning in a text that the encoder can read none of, and all of.
_LEAST_TRUST, _MOST_TRUST = 0.1, 0.67
#: How much more a close paraphrase counts than a shared topic.
_SHARPNESS = 1.5
#: Among as few capabilities as this, what they share may well be their subject.
_FEW = 1.5


class Reading(NamedTuple):
    """A text, and what an encoder made of it."""

    text: str
    #: Of length 1, and about orthogonal to that of an unrelated text.
    vector: Floats
    #: The share of its letters that are in scripts which the encoder knows.
    legible: float

    @property
    def trust(self) -> float:
        return _LEAST_TRUST + (_MOST_TRUST - _LEAST_TRUST) * self.legible**2


class Likeness:
    """An index of texts, one group for each capability. Its measure is a positive semidefinite kernel."""

    def __init__(self, groups: Sequence[Sequence[Reading]]) -> None:
        self._ngrams = Ngrams([[each.text for each in group] for group in groups])
        vectors = np.array([each.vector for group in groups for each in group])
        # What all the capabilities share, such as a language that the encoder hardly knows, tells none of them apart.
        self._centre = vectors.mean(axis=0) * (len(groups) - 1) / (len(groups) - 1 + _FEW)
        self.vectors = self._centred(vectors)
        trust = np.array([each.trust for group in groups for each in group], dtype=np.float32)
        self._meaning, self._letters = np.sqrt(trust), np.sqrt(1 - trust)

    def to(self, request: Reading) -> Floats:
        meaning = _sharpened(self.vectors @ self._centred(request.vector)) * self._meaning * request.trust**0.5
        letters = self._ngrams.to(request.text) * self._letters * (1 - request.trust) ** 0.5
        return np.asarray(meaning + letters, dtype=np.float32)

    def between(self, rows: Rows, columns: Rows) -> Floats:
        kernel = _sharpened(self.vectors[rows] @ self.vectors[columns].T)
        kernel *= np.outer(self._meaning[rows], self._meaning[columns])
        kernel += self._ngrams.between(rows, columns) * np.outer(self._letters[rows], self._letters[columns])
        return kernel

    def _centred(self, vectors: Floats) -> Floats:
        moved = vectors - self._centre
        return np.asarray(moved / np.linalg.norm(moved, axis=-1, keepdims=True), dtype=np.float32)


def _sharpened(cosines: Floats) -> Floats:
    return np.asarray(np.expm1(_SHARPNESS * cosines) / math.expm1(_SHARPNESS), dtype=np.float32)
