"""YOLOX's loss.

YOLOX: Exceeding YOLO Series in 2021 (Ge et al., 2021), https://arxiv.org/abs/2107.08430
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot, softplus

from repro.blocks.synchronization import SynchronizedModule
from repro.losses.assigners.sim_ota import assign_sim_ota
from repro.losses.assigners.sparse_ops import list_cells_in_boxes
from repro.losses.iou import compute_paired_iou
from repro.losses.predictions import AnchorPredictions
from repro.losses.targets import Targets

CENTER_RADIUS = 1.5  # in cells
BOX_GAIN = 5.0


def find_center_candidates(gt_boxes: Tensor, predictions: AnchorPredictions) -> tuple[Tensor, Tensor]:
    """Return (n,) ground-truth and anchor indices of the cells within `CENTER_RADIUS` of (M, 4) boxes' centers."""
    center = (gt_boxes[:, :2] + gt_boxes[:, 2:]) / 2
    pairs, level_start = [], 0
    for stride, shape, level_size in zip(predictions.strides, predictions.shapes, predictions.level_sizes, strict=True):
        square = torch.cat([center - CENTER_RADIUS * stride, center + CENTER_RADIUS * stride], 1)
        gt_index, cell = list_cells_in_boxes(
            square, gt_boxes.new_tensor([stride]), torch.tensor([shape], device=gt_boxes.device)
        )
        pairs.append(torch.stack([gt_index, level_start + cell]))
        level_start += level_size
    gt_index, anchor_index = torch.cat(pairs, 1)
    return gt_index, anchor_index


class YoloxLoss(SynchronizedModule):
    """Each term is a sum over the batch, divided by the number of positives."""

    def forward(
        self, outputs: AnchorPredictions | tuple[Tensor, AnchorPredictions], targets: Targets
    ) -> dict[str, Tensor]:
        """Return the weighted scalar terms "box", "objectness" and "class" for a head's `outputs`."""
        predictions = outputs[1] if isinstance(outputs, tuple) else outputs
        gt_index, anchor_index = assign_sim_ota(
            predictions, targets, *find_center_candidates(targets.boxes, predictions), share_candidates=False
        )
        predicted_boxes, logits = predictions.gather(targets.image[gt_index], anchor_index)
        iou = compute_paired_iou(predicted_boxes, targets.boxes[gt_index])
        labels = one_hot(targets.labels[gt_index], logits.shape[1] - 1) * iou.detach()[:, None]
        terms = {
            "box": BOX_GAIN * (1 - iou.square()).sum(),
            # Cross-entropy is softplus(x) - target * x, and the target is 1 only at positives.
            "objectness": softplus(predictions.logits[..., 4].to(logits.dtype)).sum() - logits[:, 0].sum(),
            "class": binary_cross_entropy_with_logits(logits[:, 1:], labels, reduction="sum"),
        }
        normalizer = self.compute_normalizer(logits.new_full((), len(gt_index)))
        return {name: term / normalizer for name, term in terms.items()}
