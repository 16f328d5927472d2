"""One image's predictions, with boxes decoded on demand, and their NMS."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from ultralytics.utils.nms import non_max_suppression

MAX_CANDIDATES = 30_000  # boxes of one image that enter NMS, as in Ultralytics


class LazyPredictions(NamedTuple):
    """One image's class probabilities, and a function that decodes the boxes of selected cells."""

    scores: Tensor  # (classes, cells) probabilities
    boxes: Callable[[Tensor], Tensor]  # from cells to their (4, n) centers and sizes in pixels

    @classmethod
    def from_dense(cls, output: Tensor) -> LazyPredictions:
        """Wrap one image's (4 + classes, cells) `output` in Ultralytics' layout."""
        return cls(output[4:], lambda cells: output[:4, cells])

    def decode_above_threshold(self, confidence: float) -> Tensor:
        """Return Ultralytics' (4 + classes, cells), with a zero box where no score exceeds `confidence`."""
        output = torch.cat((self.scores.new_zeros(4, self.scores.shape[1]), self.scores))
        (cells,) = (self.scores.amax(0) > confidence).nonzero(as_tuple=True)
        output[:4, cells] = self.boxes(cells)
        return output

    def apply_nms(self, confidence: float, iou: float, max_detections: int) -> Tensor:
        """Apply multi-label NMS, as Ultralytics' validator does.

        NMS is quadratic and only higher scores suppress a box, so lower-scoring candidates are added only while fewer
        than `max_detections` boxes remain.

        Args:
            confidence: The score threshold.
            iou: The IoU threshold of NMS.
            max_detections: The maximum number of detections per image.

        Returns:
            (n, 6): xyxy box in pixels, score and class, by descending score.
        """
        max_scores, candidate_count = self.scores.amax(0), min(int((self.scores > confidence).sum()), MAX_CANDIDATES)
        nms_limit = 4 * max_detections
        while True:
            # Ultralytics would parse exactly 6 cells as the output of an end-to-end model.
            cells = (
                max_scores.argsort(descending=True, stable=True)[: max(min(nms_limit, candidate_count), 7)]
                .sort()
                .values
            )
            output = torch.cat((self.boxes(cells), self.scores[:, cells]))[None]
            limits = {
                "max_det": max_detections,
                "max_nms": min(nms_limit, MAX_CANDIDATES),
                "max_time_img": float("inf"),
            }
            (detections,) = non_max_suppression(
                output, confidence, iou, multi_label=True, nc=len(self.scores), **limits
            )
            if len(detections) == max_detections or nms_limit >= candidate_count:
                return detections
            nms_limit *= 3
