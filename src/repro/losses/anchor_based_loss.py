"""The loss of the anchor-based head: SMFF-YOLO's Eq. 14, with the details of YOLOv5 and YOLOv7."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from repro.blocks.synchronization import SynchronizedModule
from repro.losses.assigners.anchor_matching import find_anchor_candidates
from repro.losses.assigners.sim_ota import assign_sim_ota
from repro.losses.assigners.sparse_ops import segment_max
from repro.losses.iou import BoxLoss
from repro.losses.predictions import NOMINAL_SIZE, AnchorPredictions
from repro.losses.targets import Targets
from repro.utils.devices import copy_to_host, to_device_async
from repro.utils.environment import is_fast_cuda_enabled

MAX_HOST_LOGITS = 2**20  # the host assigns a batch up to this size, such as two inputs of 288 px


class LossGains(NamedTuple):
    """The weights W of Eq. 14 for 3 levels, 80 classes and 640-pixel images. The loss rescales them."""

    box: float
    objectness: float
    classes: float


YOLOV5_GAINS = LossGains(box=0.05, objectness=1.0, classes=0.5)
YOLOV7_GAINS = LossGains(box=0.05, objectness=0.7, classes=0.3)


def get_level_weights(level_count: int) -> tuple[float, ...]:
    """Return the weight of each level's objectness loss, finest first."""
    return (4.0, 1.0, 0.4) if level_count == 3 else (4.0, 1.0, 0.25, 0.06)[:level_count]


class AnchorBasedLoss(SynchronizedModule):
    """A sum over levels of means: over positives for box and class, and over all anchors for objectness.

    Args:
        box_loss: The loss of each pair of a predicted and a ground-truth box.
        gains: The weight of each term.
        ota: Whether SimOTA selects among the candidates, as in YOLOv7. Otherwise all are positives, as in YOLOv5.
    """

    area: Tensor
    pooled = False

    def __init__(self, box_loss: BoxLoss, gains: LossGains, ota: bool) -> None:
        super().__init__()
        self.box_loss, self.gains, self.ota = box_loss, gains, ota
        self.register_buffer("area", torch.tensor(1.0))

    def prepare(self, image_size: int, steps: int, pooled: bool = False) -> None:
        """Configure the loss for a run.

        Args:
            image_size: The long side of a whole image, which scales the objectness gain.
            steps: The number of batches, which sets Wise-IoU's momentum.
            pooled: Average box and class over the positives of all levels. In a small batch, one level's mean can
                depend on a single box.
        """
        self.pooled = pooled
        # The mean over a crop's anchors estimates the mean over its image's, so `image_size` sets the gain.
        self.area.fill_((image_size / NOMINAL_SIZE) ** 2)
        self.box_loss.set_step_count(steps)

    def forward(
        self, outputs: AnchorPredictions | tuple[Tensor, AnchorPredictions], targets: Targets
    ) -> dict[str, Tensor]:
        """Return the weighted scalar terms "box", "objectness" and "class" for a head's `outputs`."""
        predictions = outputs[1] if isinstance(outputs, tuple) else outputs
        device = predictions.logits.device
        gt_index, anchor_index = (to_device_async(index, device) for index in self._assign(predictions, targets))
        image_index, gt_boxes = targets.image[gt_index], targets.boxes[gt_index]
        predicted_boxes, logits = predictions.gather(image_index, anchor_index)
        level_count, class_count = len(predictions.level_sizes), logits.shape[1] - 1

        level_ends = to_device_async(torch.tensor(predictions.level_sizes).cumsum(0), device)
        level = torch.bucketize(anchor_index, level_ends, right=True)
        positive_counts = one_hot(level, level_count).sum(0).to(logits.dtype)
        normalizer = self.compute_normalizer(
            positive_counts.sum().expand(level_count) if self.pooled else positive_counts
        )
        # These weights turn a sum over positives into the sum of each level's mean.
        weight = (level_count if self.pooled else 1) / normalizer[level]
        labels = one_hot(targets.labels[gt_index], class_count).to(logits.dtype)
        box_term = weight @ self.box_loss(predicted_boxes, gt_boxes)
        class_term = weight @ binary_cross_entropy_with_logits(logits[:, 1:], labels, reduction="none").mean(1)

        objectness = predictions.logits[..., 4].to(logits.dtype)  # (B, N)
        overlap = self.box_loss.compute_overlap(predicted_boxes.detach(), gt_boxes).clamp(min=0)
        flat_index = image_index * len(predictions.priors) + anchor_index
        objectness_target = segment_max(overlap, flat_index, objectness.numel()).view_as(objectness)
        anchor_losses = binary_cross_entropy_with_logits(objectness, objectness_target, reduction="none")
        level_losses = zip(get_level_weights(level_count), anchor_losses.split(predictions.level_sizes, 1), strict=True)
        objectness_term = torch.stack([level_weight * loss.mean() for level_weight, loss in level_losses]).sum()

        return {  # Eq. 14
            "box": self.gains.box * 3 / level_count * box_term,
            "objectness": self.gains.objectness * 3 / level_count * self.area * objectness_term,
            "class": self.gains.classes * 3 / level_count * class_count / 80 * class_term,
        }

    def _assign(self, predictions: AnchorPredictions, targets: Targets) -> tuple[Tensor, Tensor]:
        """Return each positive's ground-truth and anchor index. On a GPU, each list's length is a synchronization."""
        is_small = predictions.logits.numel() <= MAX_HOST_LOGITS
        if predictions.logits.is_cuda and is_small and is_fast_cuda_enabled(is_checked=False):
            logits, priors, anchors, *labels = copy_to_host(
                predictions.logits, predictions.priors, predictions.anchors, *targets
            )
            predictions, targets = replace(predictions, logits=logits, priors=priors, anchors=anchors), Targets(*labels)
        pairs = find_anchor_candidates(targets.boxes, predictions)
        return assign_sim_ota(predictions, targets, *pairs, share_candidates=True) if self.ota else pairs
