"""The ground-truth boxes of a batch, as every loss takes them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from ultralytics.utils.ops import xywh2xyxy

from repro.utils.devices import to_device_async


class Targets(NamedTuple):
    """All boxes of a batch in one flat list, so that a crowded image costs an empty one nothing."""

    image: Tensor  # (N,) index into the batch
    labels: Tensor  # (N,)
    boxes: Tensor  # (N, 4) left, top, right, bottom in input pixels

    @classmethod
    def from_batch(cls, batch: dict[str, Any]) -> Targets:
        """Read an Ultralytics batch, whose boxes are centers and sizes as fractions of the image, onto the host."""
        height, width = batch["img"].shape[2:]
        boxes = batch["bboxes"].cpu().float().view(-1, 4)
        boxes = xywh2xyxy(boxes * boxes.new_tensor([width, height, width, height]))
        return cls(batch["batch_idx"].cpu().long().view(-1), batch["cls"].cpu().long().view(-1), boxes)

    def select_images(self, start: int, count: int) -> Targets:
        """Return the boxes of `count` images from index `start`, as a batch of their own."""
        selected = (self.image >= start) & (self.image < start + count)
        return Targets(self.image[selected] - start, self.labels[selected], self.boxes[selected])

    def to(self, device: torch.device) -> Targets:
        return Targets(*(to_device_async(part, device) for part in self))
