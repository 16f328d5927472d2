"""COCO evaluation by other packages, for the scoring benchmark and as the reference of the tests."""

import contextlib
import io
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro.data import Split
from repro.data.parsing.box_formats import compute_box_sizes
from repro.scoring import Detections
from repro.scoring.protocols import MAX_DETECTIONS


def to_coco_dataset(split: Split) -> dict[str, Any]:
    """Convert `split` to the content of a COCO JSON file whose image and category ids are indices."""
    annotations: list[dict[str, Any]] = []
    for image, sample in enumerate(split.samples):
        groups = [(sample.boxes, sample.labels)] + ([] if sample.crowds is None else [(sample.ignored, sample.crowds)])
        for is_crowd, (boxes, labels) in enumerate(groups):
            annotations += [
                {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "iscrowd": is_crowd}
                for box, label in zip(_to_xywh(boxes).tolist(), labels.tolist(), strict=True)
            ]
    return {
        "images": [
            {"id": image, "width": each.width, "height": each.height} for image, each in enumerate(split.samples)
        ],
        "categories": [{"id": label, "name": name} for label, name in enumerate(split.classes)],
        "annotations": [entry | {"id": number} for number, entry in enumerate(annotations, 1)],
    }


def to_coco_results(split: Split, detections: Mapping[str, Detections]) -> NDArray[np.float64]:
    """Return the (N, 7) array that `COCO.loadRes` accepts: image id, left, top, width, height, score, category id."""
    ordered = [detections[sample.name] for sample in split.samples]
    return np.concatenate(
        [
            np.column_stack([np.full(len(each), image), _to_xywh(each.boxes), each.scores, each.labels])
            for image, each in enumerate(ordered)
        ]
    )


def evaluate_with_peer(
    package: str, dataset: dict[str, Any], results: NDArray[np.float64], by_size: bool = True
) -> dict[str, Any]:
    """Return `COCOeval.eval` with the `coco` protocol's cap as the only entry of `maxDets`.

    Args:
        package: `pycocotools`, or a package that exports compatible `COCO` and `COCOeval` classes.
        dataset: From `to_coco_dataset`.
        results: From `to_coco_results`.
        by_size: Whether to evaluate small, medium and large objects after all objects.
    """
    modules = ("pycocotools.coco", "pycocotools.cocoeval") if package == "pycocotools" else (package, package)
    coco_module, evaluation_module = map(import_module, modules)
    with contextlib.redirect_stdout(io.StringIO()):
        ground_truth = coco_module.COCO()
        ground_truth.dataset = dataset
        ground_truth.createIndex()
        evaluator = evaluation_module.COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
        evaluator.params.maxDets = [MAX_DETECTIONS]
        if not by_size:
            evaluator.params.areaRng, evaluator.params.areaRngLbl = evaluator.params.areaRng[:1], ["all"]
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator.eval


def score_with_pycocotools(split: Split, detections: Mapping[str, Detections]) -> dict[str, float]:
    """Return what `score(split, detections, "coco")` returns, computed by pycocotools."""
    result = evaluate_with_peer("pycocotools", to_coco_dataset(split), to_coco_results(split, detections), False)
    precision = 100 * np.ma.masked_less(result["precision"], 0)
    return {"ap": float(precision.mean()), "ap50": float(precision[0].mean()), "ap75": float(precision[5].mean())}


def _to_xywh(boxes: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.hstack([boxes[:, :2], compute_box_sizes(np.asarray(boxes, np.float64))])
