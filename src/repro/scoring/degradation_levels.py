"""DGF-YOLO's degradation level: the first feature level at which a box's short side spans one cell (Eqs. 1-3).

The paper states one rule, and its Figure 4 follows another:

- `stated`: the image is letterboxed to the input, and a box degrades where d <= 1.
- `printed`: the image is stretched to a square, and a box degrades where floor(d) <= 1, that is d < 2.
"""

import numpy as np
from numpy.typing import NDArray

from repro.data import Sample, Split
from repro.data.parsing.box_formats import compute_box_sizes
from repro.errors import ReproError
from repro.scoring.matching import Matches

RULES = ("stated", "printed")
LEVELS = ("P2", "P3", "P4", "P5", "none")
STRIDES = np.array([4, 8, 16, 32])
INPUT_SIZE = 640


def assign_levels(sample: Sample, rule: str, input_size: int = INPUT_SIZE) -> NDArray[np.int64]:
    """Return each box's level, as an index into `LEVELS`."""
    if rule not in RULES:
        raise ReproError(f"unknown rule {rule!r}; choose from {', '.join(RULES)}")
    size = sample.get_size()
    # Multiplying first keeps a side of exactly one cell exact.
    scaled = compute_box_sizes(sample.boxes) * input_size
    if rule == "stated":
        return STRIDES.searchsorted(scaled.min(axis=1) / max(size), side="left")
    return (2 * STRIDES).searchsorted((scaled / size).min(axis=1), side="right")


def count_levels(split: Split, rule: str) -> dict[str, int]:
    """Count the boxes of `split` in each level. The paper counts people only: see `for_task`."""
    return dict(
        zip(LEVELS, np.bincount(_assign_split_levels(split, rule), minlength=len(LEVELS)).tolist(), strict=True)
    )


def compute_recall_by_level(
    split: Split, matches: Matches, confidence: float, rule: str
) -> dict[str, dict[str, float | None]]:
    """DGF-YOLO's Table 8: each level's size and its recall in percent, all at one confidence."""
    levels, recalled = _assign_split_levels(split, rule), matches.is_recalled(confidence)
    groups = {name: recalled[levels == index] for index, name in enumerate(LEVELS)} | {"overall": recalled}
    return {
        name: {"boxes": len(group), "recall": float(100 * group.mean()) if len(group) else None}
        for name, group in groups.items()
    }


def _assign_split_levels(split: Split, rule: str) -> NDArray[np.int64]:
    return np.concatenate([np.zeros(0, np.int64), *(assign_levels(sample, rule) for sample in split.samples)])
