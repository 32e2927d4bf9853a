"""Kernel logistic regression, with an answer of "none of these" that needs no examples."""

import numpy as np

from reach_routing.free_text.ngrams import Floats, Rows

#: "None of these" competes as this many classes, whose logits stay at 0. Far from every text, it wins.
_NONE = 100
_PENALTY = 0.05
#: Added to every likeness, which gives each class an intercept.
_INTERCEPT = 0.2
_ROUNDS = 40


class Regression:
    def __init__(self, kernel: Floats, labels: Rows, sizes: Floats, pooled: Floats) -> None:
        """Each row stands for `pooled` texts. `sizes` gives how many its class has: one of few counts for more."""
        self.classes = np.unique(labels)
        wanted = np.equal.outer(labels, self.classes).astype(np.float32)
        penalty = _PENALTY * np.sqrt(sizes / np.average(sizes, weights=pooled)) / pooled
        kernel = kernel + _INTERCEPT
        # The loss never curves by more than half the kernel (Böhning, 1992), so one inverse serves every Newton step.
        inverse = np.linalg.inv(kernel / 2 + np.diag(penalty))
        weights = ahead = np.zeros_like(wanted)
        for done in range(_ROUNDS):
            odds = np.exp(kernel @ ahead)
            chances = odds / (_NONE + odds.sum(axis=1, keepdims=True))
            stepped = ahead + inverse @ (wanted - chances - penalty[:, None] * ahead)
            weights, ahead = stepped, stepped + done / (done + 3) * (stepped - weights)
        self._weights = weights

    def log_odds(self, likeness: Floats) -> Floats:
        """Of each class, against the others and "none of these"."""
        logits = ((likeness + _INTERCEPT) @ self._weights).astype(np.float64)
        odds = np.exp(logits)
        return np.asarray(logits - np.log(_NONE + odds.sum() - odds), dtype=np.float32)
