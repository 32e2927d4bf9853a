"""How alike texts are in their letters: the cosine of their words, pairs of words and pieces of words."""

import math
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats = NDArray[np.float32]
Rows = NDArray[np.intp]

#: Kana, Han and Hangul, where one character says about as much as a word.
_WIDE = "\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
#: Accents and vowel signs, which `\w` leaves out.
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0980-\u0eff\u1000-\u1049\u1780-\u17d3"
_WORD = re.compile(rf"[{_WIDE}]|(?:[^\W_{_WIDE}]|[{_MARKS}])+")
_PAIR, _PIECE = 0.5, 0.35
#: What any Chinese request may say ("help me", "please"). A large fleet shows that by itself; a small one cannot.
_FILLERS = set("^$我你您帮请给把的了吗呢吧啊一下个想要能可以")


def ngrams(text: str, filler: float) -> dict[str, float]:
    """The text's words, word pairs and pieces of words, each with the weight of its kind."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    found = {word: filler if word in _FILLERS else 1.0 for word in words}
    for pair in pairwise(["^", *words, "$"]):
        found[" ".join(pair)] = _PAIR * filler if _FILLERS.issuperset(pair) else _PAIR
    for word in (f"<{word}>" for word in words if len(word) > 1):
        found |= {f"#{word[at : at + size]}": _PIECE for size in (3, 4) for at in range(len(word) - size + 1)}
    return found


class Ngrams:
    """An index of texts. An n-gram weighs more the fewer capabilities use it, and most if none does."""

    def __init__(self, groups: Sequence[Sequence[str]]) -> None:
        self._filler = min(1, 0.3 + len(groups) / 40)
        users: Counter[str] = Counter()
        for texts in groups:
            users.update(dict.fromkeys((gram for text in texts for gram in ngrams(text, self._filler)), 1))
        self._columns = {gram: column for column, gram in enumerate(users)}
        self._unseen = 1 + math.log(1 + len(groups))
        self._rarity = [self._unseen - math.log(1 + count) for count in users.values()]
        columns, weights, starts = array("i"), array("f"), array("i", [0])
        for text in (text for texts in groups for text in texts):
            own_columns, own_weights = self._vector(text)
            columns.extend(own_columns)
            weights.extend(own_weights)
            starts.append(len(columns))
        self._by_text = csr_array((weights, columns, starts), shape=(len(starts) - 1, len(users)))
        self._by_gram = self._by_text.T.tocsr()

    def to(self, text: str) -> Floats:
        """The cosine of `text` with each of the indexed texts."""
        columns, weights = self._vector(text)
        cosines: Floats = self._by_gram[np.array(columns, dtype=np.intp)].T @ np.array(weights, dtype=np.float32)
        return cosines

    def between(self, rows: Rows, columns: Rows) -> Floats:
        cosines: Floats = (self._by_text[rows] @ self._by_text[columns].T).toarray()
        return cosines

    def _vector(self, text: str) -> tuple[list[int], list[float]]:
        columns, weights, unseen = [], [], []
        for gram, weight in ngrams(text, self._filler).items():
            if (column := self._columns.get(gram)) is None:
                unseen.append(weight * self._unseen)
            else:
                columns.append(column)
                weights.append(weight * self._rarity[column])
        length = math.hypot(*weights, *unseen)
        return columns, [weight / length for weight in weights]
