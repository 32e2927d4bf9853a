"""When a match is sure. The bar comes from the fleet's own texts, so there is no threshold to set."""

import math

import numpy as np
from numpy.typing import NDArray

from reach_routing.free_text.ngrams import Floats

#: The log odds that a capability with one text must reach. These five were fitted over fleets of many sizes,
#: counting a wrong agent as three times the loss of a needless question; docs/evaluation.md has the method.
_BAR = -3.25
#: Rivals take some of the odds, even from the right capability.
_PER_RIVALS, _MANY_RIVALS = 0.92, 40
#: Where meaning decides, a fleet that confuses its own examples has to be surer. Where letters do, every fleet has.
_PER_CONFUSION, _FOR_LETTERS = 4.5, 0.5

_MOST_CONFUSION = 0.25
#: Until its own examples say otherwise, a fleet is taken to misplace 1 in 20.
_PRIOR_MISPLACED, _PRIOR_TRIED = 1, 20
#: By how much the best score must lead the next, as a ratio of odds.
_LEAD = 1.44


def confusion(misplaced: NDArray[np.bool_]) -> float:
    """The share of a fleet's examples that it would misplace, were they new."""
    return (int(misplaced.sum()) + _PRIOR_MISPLACED) / (len(misplaced) + _PRIOR_TRIED)


def scores(log_odds: Floats, sizes: Floats, confused: float, trust: float) -> NDArray[np.float64]:
    """Each capability's, from 0 to 1, with its bar at 0.5."""
    bar = _BAR - _PER_RIVALS * math.log1p(len(sizes) / _MANY_RIVALS)
    bar += trust * _PER_CONFUSION * min(confused, _MOST_CONFUSION) + (1 - trust) * _FOR_LETTERS
    # Having more texts raises a capability's odds for any sentence, and says nothing of how often it is wanted.
    fair = log_odds - np.log(sizes, dtype=np.float64)
    return np.asarray(1 / (1 + np.exp(2 * (bar - fair))), dtype=np.float64)


def is_sure(best: float, second: float = 0) -> bool:
    return best >= 0.5 and best * (1 - second) > _LEAD * second * (1 - best)
