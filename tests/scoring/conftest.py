import numpy as np
import pytest

from repro.data import Sample, Split
from repro.data.datasets.visdrone import CLASSES
from repro.scoring import Detections


def get_dataset(protocol):
    return "uavdt" if protocol == "uavdt" else "visdrone"


@pytest.fixture(scope="session")
def one_image():
    """Make a split and its detections from rows of (box, label) and (box, label, score)."""

    def make(truth, found=(), ignored=(), size=(640, 640), occlusion=None, protocol=None):
        truth, found = np.array(truth, float).reshape(-1, 5), np.array(found, float).reshape(-1, 6)
        occlusion = np.array(occlusion or [0] * len(truth), np.int8)
        regions = np.array(ignored, float).reshape(-1, 4)
        sample = Sample("a", None, "a", *size, truth[:, :4], truth[:, 4].astype(int), occlusion, regions)
        detections = Detections(found[:, :4], found[:, 5], found[:, 4].astype(int))
        return Split(get_dataset(protocol), "val", CLASSES, (sample,)), {"a": detections}

    return make


@pytest.fixture(scope="session")
def random_case():
    """Make small boxes on a coarse grid, so that IoUs tie with each other and with the thresholds.

    Some images are empty, class 3 has no truth and class 0 no detections. Detections are in no order.
    """

    def make(seed, tied_scores=False, crowds=False, images=9, most=40, protocol=None):
        random = np.random.default_rng(seed)

        def boxes(count, longest=9):
            corner = random.integers(0, 14, (count, 2))
            return np.hstack([corner, corner + random.integers(3, longest, (count, 2))]).astype(float)

        samples, detections = [], {}
        for index in range(images):
            count, name = (random.choice([0, 3, 25]) if index else 25), f"image{index}"
            truth, labels = boxes(count), random.integers(3, size=count)
            regions = boxes(random.integers(3), 12)
            kinds = random.integers(3, size=len(regions)) if crowds else None
            occlusion = random.integers(3, size=count).astype(np.int8)
            samples.append(Sample(name, None, str(index // 2), 24, 20, truth, labels, occlusion, regions, kinds))
            found = boxes(random.choice([0, 5, most]) if index else most)
            kinds = random.integers(1, 4, len(found))
            if count:
                aims = random.integers(count, size=len(found) // 2)
                found[: len(aims)] = truth[aims] + random.choice([0, 0, 0.5, -1, 1], (len(aims), 4))
                kinds[: len(aims)] = labels[aims].clip(1)
            scores = random.integers(1, 6, len(found)) / 6 if tied_scores else random.random(len(found))
            detections[name] = Detections(found, scores, kinds)[random.permutation(len(found))]
        return Split(get_dataset(protocol), "val", CLASSES[:4], tuple(samples)), detections

    return make
