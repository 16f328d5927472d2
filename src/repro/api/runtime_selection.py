"""Select the fastest CPU runtime by timing each on the user's own frames, because the ranking depends on the CPU."""

import logging
import threading
from collections import Counter

import torch
from torch import Tensor

from repro.api.runtimes import FeatureExtractor, export_feature_graph, get_installed_runtimes, wrap_session
from repro.models.detector import Detector
from repro.models.heads.nms import LazyPredictions
from repro.utils.timing import time_interleaved

FRAMES_BEFORE_SELECTION = {"auto": 200, "fastest": 0}  # a selection takes seconds, which only a long job recovers
MAX_TIME_RATIO = 0.9  # a runtime must beat the best time so far by this factor, so that noise seldom decides
SCORE_TOLERANCE = 0.01  # in probability
BOX_TOLERANCE = 0.25  # in input pixels
COMPARED_BOX_COUNT = 100
TIMING_REPEATS = 3

log = logging.getLogger(__name__)


class RuntimeSelector:
    """Run `network.candidates`, with the layers before the head in the fastest runtime that gives the same outputs.

    The selection is made once for each input shape and thread count. Calls are thread-safe.
    """

    def __init__(self, network: Detector) -> None:
        self.network, self._lock = network, threading.Lock()
        self.frame_counts: Counter[tuple] = Counter()
        self.selected: dict[tuple, tuple[str, FeatureExtractor]] = {}

    def __call__(self, images: Tensor, runtime: str) -> list[LazyPredictions]:
        """Map (B, 3, H, W) images to each one's predictions. `runtime` is "auto", "fastest" or "torch"."""
        if runtime == "torch":
            return self.network.predict_lazily(images)
        key = (images.shape, torch.get_num_threads())
        with self._lock:
            if key not in self.selected and self.frame_counts[key] >= FRAMES_BEFORE_SELECTION[runtime]:
                self.selected[key] = self._select_runtime(images)
            self.frame_counts[key] += len(images)
        if key not in self.selected:
            return self.network.predict_lazily(images)
        return self.network.forward_head(self.selected[key][1](images))

    def _select_runtime(self, images: Tensor) -> tuple[str, FeatureExtractor]:
        best: tuple[str, FeatureExtractor] = ("torch", self.network.extract_features)
        expected, graph = self.network.predict_lazily(images), b""
        for name, create_session in get_installed_runtimes().items():
            try:
                graph = graph or export_feature_graph(self.network, images)
                extractor = wrap_session(create_session(graph))
                actual = self.network.forward_head(extractor(images))
            except Exception as error:  # each runtime has its own exception types, and PyTorch can still do the job
                log.info("%s cannot run this network: %s", name, error)
                continue
            if all(map(are_close, expected, actual, strict=True)) and self._is_faster(extractor, best[1], images):
                best = name, extractor
        log.info("Inputs of %d x %d run in %s.", *images.shape[2:], best[0])
        return best

    def _is_faster(self, extractor: FeatureExtractor, baseline: FeatureExtractor, images: Tensor) -> bool:
        calls = [
            lambda: self.network.forward_head(extractor(images)),
            lambda: self.network.forward_head(baseline(images)),
        ]
        seconds, baseline_seconds = map(min, time_interleaved(calls, TIMING_REPEATS))
        return seconds < MAX_TIME_RATIO * baseline_seconds


def are_close(expected: LazyPredictions, actual: LazyPredictions) -> bool:
    """Whether all scores, and the boxes of the most confident anchors, are within the tolerances."""
    anchors = expected.scores.amax(0).argsort(descending=True)[:COMPARED_BOX_COUNT]
    score_error, box_error = actual.scores - expected.scores, actual.boxes(anchors) - expected.boxes(anchors)
    return bool(score_error.abs().max() <= SCORE_TOLERANCE and box_error.abs().max() <= BOX_TOLERANCE)
