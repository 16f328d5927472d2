"""The loss of the anchor-free models: Ultralytics' three terms on sparse assignments, and DGF-YOLO's Eq. 18."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus
from ultralytics.utils.loss import DFLoss
from ultralytics.utils.tal import bbox2dist, dist2bbox

from repro.blocks.synchronization import SynchronizedModule
from repro.losses.assigners.task_aligned import BETA, assign_task_aligned
from repro.losses.degradation import degradation_loss
from repro.losses.iou import build_box_loss
from repro.losses.predictions import REG_MAX, AnchorFreePredictions, compute_cell_centers, decode_distances
from repro.losses.targets import Targets
from repro.utils.devices import upcast

BOX_GAIN, CLASS_GAIN, DFL_GAIN = 7.5, 0.5, 1.5  # Ultralytics' default gains


class AnchorFreeLoss(SynchronizedModule):
    """Equal to `v8DetectionLoss` when `box` is "ciou" and `enlarge` is the second stride.

    The exceptions are those of `assign_task_aligned`. `targets` are on the host, which no step synchronizes with a GPU.
    """

    def __init__(self, strides: Sequence[int], box: str = "ciou", lambda_deg: float = 0.0, tau: float = 2.0) -> None:
        super().__init__()
        self.strides = list(strides)
        self.box = build_box_loss(box)
        self.dfl = DFLoss(REG_MAX)
        self.lambda_deg, self.tau = lambda_deg, tau
        self.enlarge, self.iou_power, self.cls = 0.0, BETA, CLASS_GAIN
        self.box_gain, self.dfl_gain = BOX_GAIN, DFL_GAIN

    def forward(self, cells: AnchorFreePredictions, targets: Targets, group_count: int = 1) -> dict[str, Tensor]:
        """Return each weighted term, normalized within each of `group_count` micro-batches and averaged over them."""
        scores = upcast(cells.scores)
        center, stride = compute_cell_centers(cells.shapes, self.strides, scores.device)

        def decode(image: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
            sides = cells.gather_sides(image, cell)
            return sides, dist2bbox(decode_distances(sides), center[cell], xywh=False) * stride[cell]

        def predict(image: Tensor, cell: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
            return scores[image, cell, label].sigmoid(), decode(image, cell)[1]

        grid = torch.tensor(self.strides, dtype=torch.float32), torch.tensor(cells.shapes)
        gt_index, cell, score, valid = assign_task_aligned(
            targets, predict, *grid, self.enlarge, self.iou_power, scores.device
        )
        image, label, gt_boxes = (part[gt_index] for part in targets.to(scores.device))
        sides, predicted = decode(image, cell)
        if sides.shape[2] > 1:
            side_loss = self.dfl(
                sides.view(-1, REG_MAX), bbox2dist(center[cell], gt_boxes / stride[cell], REG_MAX - 1)
            )[:, 0]
        else:  # YOLO26 takes each side's error as a fraction of the input size
            (rows, columns), error = cells.shapes[0], (predicted - gt_boxes).abs() / self.strides[0]
            side_loss = (error[:, 0::2] / columns + error[:, 1::2] / rows).sum(1) / 4
        group = image // (len(scores) // group_count)
        in_group = group == torch.arange(group_count, device=group.device)[:, None]  # (groups, n)
        normalizer = self.compute_normalizer((score * in_group).sum(1)) * group_count
        weight = score / normalizer[group]

        # Cross-entropy is softplus(x) - t x, and t is 0 at all but the assigned cells.
        negative_loss = (softplus(scores).reshape(group_count, -1).sum(1) / normalizer).sum()
        terms = {
            "box": self.box_gain * (self.box(predicted, gt_boxes, valid & in_group) * weight).sum(),
            "cls": self.cls * (negative_loss - (scores[image, cell, label] * weight).sum()),
            "dfl": self.dfl_gain * (side_loss * weight).sum(),
        }
        if cells.guidance is not None and self.lambda_deg:
            terms["deg"] = self.lambda_deg * degradation_loss(cells.guidance, targets, self.strides[0], self.tau)
        return terms
