"""Confidence intervals from resampling scenes, since the images of one scene are correlated."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from repro.data import Split
from repro.errors import ReproError

REPLICATE_COUNT = 200


def draw_resamples(split: Split) -> NDArray[np.int32]:
    """Return how often each image is drawn, (replicates, images). It depends only on `split`, so models are paired."""
    scenes, scene_of_image = np.unique([sample.scene for sample in split.samples], return_inverse=True)
    # RandomState's stream is frozen and Generator's is not: records made years apart must still pair up.
    draws = np.random.RandomState(0).randint(len(scenes), size=(REPLICATE_COUNT, len(scenes)), dtype=np.int32)
    return np.array([np.bincount(row, minlength=len(scenes)) for row in draws], np.int32)[:, scene_of_image]


def interval(replicates: Sequence[float], baseline: Sequence[float] | None = None) -> tuple[float, float]:
    """Return the 95 % percentile interval of `replicates` or, given `baseline`, of their paired difference."""
    if baseline is not None and len(baseline) != len(replicates):
        raise ReproError(f"{len(replicates)} replicates cannot be paired with the baseline's {len(baseline)}")
    if not len(replicates):
        raise ReproError("an interval needs replicates, and there are none")
    low, high = np.percentile(np.subtract(replicates, 0 if baseline is None else baseline), [2.5, 97.5])
    return float(low), float(high)
