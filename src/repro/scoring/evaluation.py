"""Everything that a run's record keeps about its detections on one split."""

from collections.abc import Mapping
from typing import Any

from repro.data import Split
from repro.scoring.degradation_levels import RULES, compute_recall_by_level
from repro.scoring.detections import Detections
from repro.scoring.error_analysis import score_occluded_images
from repro.scoring.protocols import list_protocols
from repro.scoring.scores import ProtocolScores


def evaluate(split: Split, detections: Mapping[str, Detections]) -> dict[str, Any]:
    """Compute the `scores` entry of a run record for one split.

    Args:
        split: The ground truth.
        detections: The detections of every image of `split`, by sample name.

    Returns:
        JSON-serializable scores in percent: `protocols` and `bootstrap` for each protocol of `list_protocols(split)`,
        `effective_caps`, recall by degradation level in `levels`, and `occlusion` if any box is occluded.
    """
    scored = {protocol: ProtocolScores(split, detections, protocol) for protocol in list_protocols(split)}
    result = {
        "images": len(split.samples),
        "boxes": split.box_count,
        "protocols": {name: {**scorer.scores, "per_class": scorer.per_class} for name, scorer in scored.items()},
        "effective_caps": {name: scorer.effective_cap for name, scorer in scored.items()},
        **compute_breakdown(scored["ultralytics"], detections),
    }
    bootstrap = {
        name: {key: values for key, values in scorer.replicates().items() if key in ("ap", "ap50")}
        for name, scorer in scored.items()
    }
    return round_floats(result, 3) | {"bootstrap": round_floats(bootstrap, 2)}


def compute_breakdown(scorer: ProtocolScores, detections: Mapping[str, Detections]) -> dict[str, Any]:
    """Return recall by level at the best-F1 confidence and, if any box is occluded, the occlusion subset."""
    split, confidence = scorer.split, scorer.scores["confidence"]
    levels = {rule: compute_recall_by_level(split, scorer.matches, confidence, rule) for rule in RULES}
    occlusion = score_occluded_images(split, detections)
    return {"levels": levels} | ({"occlusion": occlusion} if occlusion else {})


def round_floats(value: Any, decimals: int) -> Any:
    """Round every float in nested dictionaries and lists."""
    if isinstance(value, dict):
        return {key: round_floats(item, decimals) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [round_floats(item, decimals) for item in value]
    return round(value, decimals) if isinstance(value, float) else value
