"""The gain of one row over another, its confidence interval, and the verdicts on a published gain."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

UNDERTRAINED_AP50 = 5.0
GAIN_COLUMNS = ("Paper", "Ours", "Low", "High")  # the published gain, ours, and the bounds of our 95 % interval
_T_QUANTILE_COUNT = 2000


class SeedDeviation(NamedTuple):
    """The standard deviation of a metric between seeds, pooled over the rows that have several."""

    points: float
    degrees_of_freedom: int


class Gain(NamedTuple):
    """A difference in points between two rows of one profile, with its 95 % interval."""

    points: float
    low: float
    high: float
    seed_deviation: SeedDeviation | None  # if None, the interval covers only the sampling of scenes
    min_ap50: float  # the lower AP50 of the two rows

    def __str__(self) -> str:
        return f"{self.points:+z.1f} ({format_interval(self.low, self.high)})"

    def judge_effect(self, published_gain: float) -> str:
        """Return whether the interval excludes zero and, if it does, whether the sign is that of `published_gain`."""
        if self.min_ap50 < UNDERTRAINED_AP50:
            return "undertrained"
        if self.low <= 0 <= self.high:
            return "not significant"
        return self._qualify("same sign" if np.sign(self.points) == np.sign(published_gain) else "opposite sign")

    def judge_size(self, published_gain: float) -> str:
        """Return whether the interval contains `published_gain`, at the one decimal that the papers print."""
        if self.min_ap50 < UNDERTRAINED_AP50:
            return "undertrained"
        if round(self.low, 1) <= round(published_gain, 1) <= round(self.high, 1):
            return "consistent"
        return self._qualify("ours is lower" if self.points < published_gain else "ours is higher")

    def _qualify(self, verdict: str) -> str:
        """Mark a verdict that excludes a value if seed variance, which would widen the interval, is unknown."""
        return verdict if self.seed_deviation else f"{verdict} (one seed)"


def format_interval(low: float, high: float) -> str:
    return f"{low:+.1f} to {high:+.1f}"


def pool_seed_deviation(rows: Iterable[Sequence[float]]) -> SeedDeviation | None:
    """Pool the variance of `rows`, each a list of one score per seed. Returns None if no row has two seeds."""
    repeated = [np.asarray(scores) for scores in rows if len(scores) > 1]
    degrees_of_freedom = sum(len(scores) - 1 for scores in repeated)
    if not degrees_of_freedom:
        return None
    sum_of_squares = sum(float(((scores - scores.mean()) ** 2).sum()) for scores in repeated)
    return SeedDeviation((sum_of_squares / degrees_of_freedom) ** 0.5, degrees_of_freedom)


def compute_gain_interval(
    row: Sequence[Sequence[float]], reference: Sequence[Sequence[float]], seed_deviation: SeedDeviation | None
) -> tuple[float, float]:
    """Return the 95 % interval of the gain of `row` over `reference`.

    Args:
        row: Bootstrap replicates of a metric, (seeds, replicates).
        reference: The same for the other row, on the same resamples.
        seed_deviation: If given, each paired replicate is convolved with the seed error, which follows Student's t.
    """
    differences = np.mean(row, 0) - np.mean(reference, 0)
    if seed_deviation:
        standard_error = seed_deviation.points * (1 / len(row) + 1 / len(reference)) ** 0.5
        probabilities = (np.arange(_T_QUANTILE_COUNT) + 0.5) / _T_QUANTILE_COUNT
        differences = differences[:, None] + standard_error * stdtrit(seed_deviation.degrees_of_freedom, probabilities)
    low, high = np.percentile(differences, [2.5, 97.5])
    return float(low), float(high)
