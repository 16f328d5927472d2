"""The mapping from the class ids in a result file to a split's labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from repro.data import Split
from repro.data.datasets import visdrone
from repro.data.directories import format_truncated_list
from repro.errors import ReproError
from repro.scoring.detections import UNSCORED


@dataclass(frozen=True)
class ClassMap:
    """Each valid class id's label: an index into the split's classes, or `UNSCORED`."""

    label_by_id: dict[int, int]
    first_id: int  # the id of the detector's first class

    def find_unknown(self, ids: NDArray) -> NDArray[np.bool_]:
        return ~np.isin(ids, list(self.label_by_id))

    def map_ids(self, ids: NDArray) -> NDArray[np.int64]:
        """Return the (N,) labels of valid `ids`."""
        known_ids, labels = np.array(sorted(self.label_by_id.items()), np.int64).T
        return labels[np.searchsorted(known_ids, ids)]

    def describe_unknown(self, class_id: object) -> str:
        ids = [key for key, label in self.label_by_id.items() if label != UNSCORED]
        return (
            f"unknown class {class_id}; the ids range from {min(ids)} to {max(ids)}. "
            "If the detector numbers its classes differently, pass --first-class or --class-names"
        )


def build_class_map(
    split: Split, default_first_id: int | None, first_class: int | None, class_names: Sequence[str] | None
) -> ClassMap:
    """Number the classes of a result file.

    Args:
        split: The ground truth.
        default_first_id: The format's id for the first class; None for the ids of the ground truth's COCO file.
        first_class: The user's id for the first class, which overrides the default.
        class_names: The detector's classes in id order, if that is not the split's order.
    """
    if unknown := set(class_names or ()) - set(split.classes):
        raise ReproError(
            f"class_names has {format_truncated_list(unknown)}, "
            f"but the dataset's classes are {', '.join(split.classes)}"
        )
    labels = [split.classes.index(name) for name in class_names] if class_names else range(len(split.classes))
    first_id = default_first_id if first_class is None else first_class
    if first_id is None:
        label_by_id = {key: label for label, key in enumerate(split.category_ids) if key is not None}
        first_id = min(label_by_id)
    else:
        label_by_id = dict(enumerate(labels, first_id))
    if split.classes == visdrone.CLASSES and first_id == 1:
        # By default id 0 is an error, since it usually means that the detector counts from 0.
        unscored_ids = (visdrone.OTHERS, visdrone.REGION) if first_class == 1 else (visdrone.OTHERS,)
        label_by_id = dict.fromkeys(unscored_ids, UNSCORED) | label_by_id
    return ClassMap(label_by_id, first_id)
