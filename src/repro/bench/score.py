"""Scoring all of val at 500 detections an image, against pycocotools and its fastest replacement, and at 10x size."""

import statistics
import tracemalloc
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from repro.bench.coco_peers import evaluate_with_peer, score_with_pycocotools, to_coco_dataset, to_coco_results
from repro.bench.comparison import build_row, compare_timings
from repro.data import Split, open_split
from repro.data.parsing.box_formats import compute_box_sizes
from repro.errors import ReproError
from repro.scoring import Analysis, Detections, list_protocols, score
from repro.scoring.protocols import MAX_DETECTIONS
from repro.utils.timing import time_interleaved

SCALE_FACTOR = 10
FASTEST_PEER = "ultrafast_pycocotools"  # ahead of hotcoco, vernier and faster-coco-eval on these detections
PEER_REPEATS = 9


def run(data: Path) -> list[dict[str, Any]]:
    if absent := [package for package in ("pycocotools", FASTEST_PEER) if find_spec(package) is None]:
        raise ReproError(f"This benchmark compares with other evaluators: pip install {' '.join(absent)}")
    split = open_split(data, "val")
    detections = simulate_detections(split, MAX_DETECTIONS)
    scorers = {name: partial(score, split, detections, name) for name in list_protocols(split)}
    # pycocotools is slow and implements one protocol, so it is timed once for all of them.
    coco = compare_timings(
        "coco", "pycocotools", scorers.pop("coco"), partial(score_with_pycocotools, split, detections), repeats=1
    )
    seconds = map(statistics.median, time_interleaved(list(scorers.values()), repeats=3))
    cases = [
        build_row(name, "pycocotools", median, coco["peer_s"]) for name, median in zip(scorers, seconds, strict=True)
    ]
    cases += _compare_with_fastest_peer(split, detections)
    return [coco, *cases, _measure_scaling(split, detections, list_protocols(split)[-1])]


def simulate_detections(split: Split, per_image: int, seed: int = 0) -> dict[str, Detections]:
    """Simulate a detector: jittered ground truth whose score falls with the jitter, and random false positives."""
    random = np.random.default_rng(seed)
    detections = {}
    for sample in split.samples:
        corner = random.uniform(0, (sample.width, sample.height), (per_image, 2))
        boxes = np.hstack([corner, corner + random.uniform(4, 60, (per_image, 2))])
        scores, labels = random.uniform(0, 0.3, per_image), random.integers(len(split.classes), size=per_image)
        jittered = min(3 * len(sample.boxes), per_image * 4 // 5)
        gt_indices, jitter = (
            random.integers(max(len(sample.boxes), 1), size=jittered),
            random.uniform(0, 0.25, (jittered, 1)),
        )
        error = random.uniform(-1, 1, (jittered, 4)) * jitter * np.tile(compute_box_sizes(sample.boxes[gt_indices]), 2)
        boxes[:jittered], scores[:jittered] = sample.boxes[gt_indices] + error, random.uniform(0, 1 - 3 * jitter[:, 0])
        labels[:jittered] = np.where(random.random(jittered) < 0.85, sample.labels[gt_indices], labels[:jittered])
        detections[sample.name] = Detections(boxes, scores, labels).sort_by_score()
    return detections


def _compare_with_fastest_peer(split: Split, detections: Mapping[str, Detections]) -> list[dict[str, Any]]:
    """Time the coco protocol without and with AP by size. Each starts from its own input format, in memory."""
    peer = partial(evaluate_with_peer, FASTEST_PEER, to_coco_dataset(split), to_coco_results(split, detections))
    cases: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
        "coco": (partial(score, split, detections, "coco"), partial(peer, by_size=False)),
        "coco, by size": (lambda: Analysis(split, detections, "coco").sizes, peer),
    }
    return [compare_timings(name, FASTEST_PEER, *calls, PEER_REPEATS) for name, calls in cases.items()]


def _measure_scaling(split: Split, detections: Mapping[str, Detections], protocol: str) -> dict[str, Any]:
    """Time one split of `SCALE_FACTOR` copies against that many calls on one copy. A ratio of 1 is linear."""
    copies = [(f"{copy}_{sample.name}", sample) for copy in range(SCALE_FACTOR) for sample in split.samples]
    large = replace(split, samples=tuple(replace(sample, name=name) for name, sample in copies))
    once = partial(score, split, detections, protocol)
    tenfold = partial(score, large, {name: detections[sample.name] for name, sample in copies}, protocol)
    timed = compare_timings(
        f"{protocol} x{SCALE_FACTOR}", "linear", tenfold, lambda: [once() for _ in range(SCALE_FACTOR)], repeats=1
    )
    memory = _measure_peak_megabytes(tenfold), SCALE_FACTOR * _measure_peak_megabytes(once)
    return timed | {"peer": f"linear ({memory[1]:.0f} MB; ours {memory[0]:.0f} MB)"}


def _measure_peak_megabytes(call: Callable[[], Any]) -> float:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
