"""Scores and intervals. A score is how many standard errors worse than allowed the candidate looks."""

from math import sqrt

from pydantic import BaseModel

#: The score that calls a candidate worse at a single look, and the score that makes a stage last longer.
CONVINCING, DOUBTFUL = 2.3, 0.7
#: The scores that stop a stage early: within its window, and past it. They are higher, since each look can be wrong.
_IN_WINDOW, _PAST_WINDOW = 3.7, 3.1
_Z_95 = 1.96
#: Fewer costs than this say nothing of their spread.
_FEWEST_COSTS = 5


class Costs(BaseModel, defer_build=True):
    """The costs of one side's attempts, in millionths of a dollar."""

    count: int = 0
    total: int = 0
    squares: int = 0

    def add(self, micros: int) -> None:
        self.count, self.total, self.squares = self.count + 1, self.total + micros, self.squares + micros**2

    @property
    def mean(self) -> float:
        return self.total / max(self.count, 1)

    @property
    def variance_of_mean(self) -> float:
        return (self.squares * self.count - self.total**2) / (self.count**2 * max(self.count - 1, 1) or 1)

    def score(self, incumbent: "Costs", factor: float) -> float:
        """By the mean, since a few expensive calls can make most of a bill."""
        excess = self.mean - factor * incumbent.mean - 1  # each cost is rounded
        if excess <= 0 or not incumbent.count:
            return 0
        score = excess / max(sqrt(self.variance_of_mean + factor**2 * incumbent.variance_of_mean), 1e-9)
        fewest = min(self.count, incumbent.count)
        return min(score, DOUBTFUL if fewest < _FEWEST_COSTS else sqrt(fewest))


def is_enough_to_stop(score: float, compared: int, window: int, longest: int) -> bool:
    return score >= (_IN_WINDOW if compared < window else _PAST_WINDOW if compared < longest else CONVINCING)


def sign_score(losses: int, wins: int) -> float:
    """The sign test: between equals, a pair that is not even goes either way as often."""
    return (losses - wins) / sqrt(losses + wins or 1)


def interval(hits: int, count: int) -> tuple[float, float] | None:
    """Wilson's 95% interval for a share."""
    if not count:
        return None
    middle, scale = hits + _Z_95**2 / 2, count + _Z_95**2
    spread = _Z_95 * sqrt(hits * (count - hits) / count + _Z_95**2 / 4)
    return round(max(middle - spread, 0) / scale, 4), round((middle + spread) / scale, 4)
