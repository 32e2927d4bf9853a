"""Whether a match is confident enough. The threshold, or bar, is derived from the fleet's texts, and is no setting."""

import math

import numpy as np
from numpy.typing import NDArray

from reach_routing.free_text.likeness import Reading
from reach_routing.free_text.ngrams import Floats

#: The log odds that a capability with one text must reach. These were fitted over fleets of many sizes,
#: counting a wrong agent as three times the loss of a needless question; docs/background/evaluation.md has the method.
_BAR = -3.25
#: Rivals take some of the odds, even from the right capability.
_PER_RIVALS, _MANY_RIVALS = 0.92, 40
#: Added as far as meaning decides, and as far as letters do.
_FOR_MEANING, _FOR_LETTERS = 0.27, 0.55
#: Where a capability's own texts are less alike than usual, a real request is further from them too.
_USUAL_COHESION, _LEAST_COHESION, _PER_COHESION = 0.45, 0.25, 2
#: A fleet's cohesion is taken to be the usual one, with the weight of this many texts.
_PRIOR_TEXTS = 30
#: Corrections lie at a capability's edge, so they draw in more that is out of scope than other examples do.
_PER_TAUGHT, _MOST_TAUGHT = 1.2, 0.2
#: The cosines between which two texts become one sentence, and how far that discounts them.
_SAME_SENTENCE, _DISCOUNT = (0.78, 0.9), 0.6
_AT_ONCE = 200
#: By how much the best score must lead the next, as a ratio of odds.
_LEAD = 1.6


def cohesion(vectors: Floats, sizes: Floats) -> float:
    """The mean cosine of two texts of one capability. More examples add precision, and no bias."""
    sums = np.add.reduceat(vectors, (sizes.cumsum() - sizes).astype(np.intp))
    pair_means = ((sums**2).sum(axis=1) - sizes) / np.maximum(sizes * (sizes - 1), 1)
    return float((pair_means @ (sizes - 1) + _USUAL_COHESION * _PRIOR_TEXTS) / ((sizes - 1).sum() + _PRIOR_TEXTS))


def size(vectors: Floats, legible: float) -> float:
    """The effective number of a capability's texts. Rewordings of one sentence add less than new sentences do."""
    parts = np.array_split(vectors, 1 + len(vectors) // _AT_ONCE)
    distinct = sum((1 / np.interp(part @ vectors.T, _SAME_SENTENCE, (0, 1)).sum(axis=1)).sum() for part in parts)
    return float(len(vectors) * (distinct / len(vectors)) ** (_DISCOUNT * legible**2))


def scores(log_odds: Floats, sizes: Floats, cohesion: float, taught: float, request: Reading) -> NDArray[np.float64]:
    """Each capability's score, 0 to 1, with its bar at 0.5. `taught` is the share of texts that are corrections."""
    variety = _USUAL_COHESION - min(max(cohesion, _LEAST_COHESION), _USUAL_COHESION)
    bar = _BAR - _PER_RIVALS * math.log1p(len(sizes) / _MANY_RIVALS) - _PER_COHESION * variety * request.legible**2
    bar += request.trust * _FOR_MEANING + (1 - request.trust) * _FOR_LETTERS + _PER_TAUGHT * min(taught, _MOST_TAUGHT)
    # Saying more things raises a capability's odds for any sentence, and tells nothing of how often it is wanted.
    fair = log_odds - np.log(sizes, dtype=np.float64)
    return np.asarray(1 / (1 + np.exp(2 * (bar - fair))), dtype=np.float64)


def is_sure(best: float, second: float = 0) -> bool:
    return best >= 0.5 and best * (1 - second) > _LEAD * second * (1 - best)
