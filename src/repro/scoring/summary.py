"""What `repro score` reports: scores with their conditions, intervals, and the gain over a baseline."""

from collections.abc import Mapping
from typing import Any

from repro.scoring.bootstrap import interval
from repro.scoring.detections import Detections
from repro.scoring.scores import ProtocolScores


def summarize_scores(
    scored: ProtocolScores, baseline: Mapping[str, Detections] | None = None, intervals: bool = True
) -> dict[str, Any]:
    """A split with one scene gets no intervals, since every resample of it is the same."""
    split, protocol = scored.split, scored.protocol_name
    scenes = len({sample.scene for sample in split.samples})
    replicates = scored.replicates() if intervals and scenes > 1 else {}
    result: dict[str, Any] = {
        **scored.scores,
        "dataset": split.dataset,
        "split": split.name,
        "protocol": protocol,
        "images": len(split.samples),
        "scenes": scenes,
        "boxes": split.box_count,
        "cap": scored.protocol.cap,
        "effective_cap": scored.effective_cap,
        "per_class": scored.per_class,
        "intervals": {key: interval(values) for key, values in replicates.items()},
    }
    if baseline is not None:
        other = ProtocolScores(split, baseline, protocol)
        paired = other.replicates() if replicates else {}
        result["baseline"] = {**other.scores, "effective_cap": other.effective_cap}
        result["gain"] = {key: value - other.scores[key] for key, value in scored.scores.items() if key != "confidence"}
        result["gain_intervals"] = {key: interval(replicates[key], values) for key, values in paired.items()}
    return result
