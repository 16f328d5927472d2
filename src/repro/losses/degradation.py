"""The supervision of DGA's guidance map: DGF-YOLO's Eqs. 14-17."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from repro.losses.assigners.sparse_ops import list_cells_in_boxes, segment_max
from repro.losses.targets import Targets
from repro.utils.devices import to_device_async, upcast


def compute_degradation_weight(boxes: Tensor, stride: float, tau: float = 2.0) -> Tensor:
    """1 for a box whose short side spans at most one cell, falling to 0 at `tau` cells."""
    d = (boxes[:, 2:] - boxes[:, :2]).amin(1) / stride  # Eq. 14
    return ((tau - d) / (tau - 1)).clamp(0, 1)  # Eq. 15


def build_supervision_map(
    targets: Targets, shape: torch.Size, stride: float, tau: float = 2.0, device: torch.device | None = None
) -> Tensor:
    """G_d, of `shape` (B, 1, H, W), on `device`. A box marks every cell that it touches, and at least one."""
    images, _, rows, columns = shape
    rho = compute_degradation_weight(targets.boxes, stride, tau)
    near = (targets.boxes[:, :2] / stride).floor()
    far = torch.maximum((targets.boxes[:, 2:] / stride).ceil(), near + 1)
    grid = targets.image.new_tensor([[rows, columns]])
    box, cell = list_cells_in_boxes(torch.cat((near, far), 1), rho.new_ones(1), grid, device)
    batch_cell = to_device_async(targets.image, box.device)[box] * rows * columns + cell
    return segment_max(to_device_async(rho, box.device)[box], batch_cell, images * rows * columns).view(shape)  # Eq. 16


def degradation_loss(logits: Tensor, targets: Targets, stride: float, tau: float = 2.0) -> Tensor:
    """Mean binary cross-entropy plus each image's soft Dice loss, for DGA's (B, 1, H, W) logits."""
    logits = upcast(logits)
    on_host = Targets(*(part.cpu() for part in targets))
    g_d = build_supervision_map(on_host, logits.shape, stride, tau, logits.device).flatten(1).to(logits.dtype)
    m_d = logits.sigmoid().flatten(1)
    dice = 1 - (2 * (m_d * g_d).sum(1) + 1) / (m_d.sum(1) + g_d.sum(1) + 1)
    return binary_cross_entropy_with_logits(logits.flatten(1), g_d) + dice.mean()  # Eq. 17
