"""The base of every network: a graph of layers that Ultralytics can predict with, fuse and export."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.torch_utils import initialize_weights

from repro.config.recipe import Recipe
from repro.losses.targets import Targets
from repro.models.graph import GraphBuilder
from repro.models.heads.nms import LazyPredictions


@dataclass(frozen=True)
class TrainingContext:
    """The recipe and dataset statistics that `Detector.prepare` receives before the first step."""

    recipe: Recipe
    box_sizes: NDArray[np.float64]  # (N, 2) widths and heights of the training boxes, in input pixels
    steps: int
    has_initial_weights: bool = False  # the network holds trained weights, which must not be initialized again


class Detector(DetectionModel):
    """A network with its loss.

    Given images in [0, 1], in evaluation mode it returns (B, 4 + classes, cells) with box centers and sizes in pixels
    and class probabilities, alone or first in a tuple. Given an Ultralytics batch it returns the loss times the batch
    size, and its named terms for logging. `criterion(outputs, targets)` gives those terms, weighted, per image.

    Args:
        graph: The layers. The last is the head.
        criterion: The loss module.
        classes: The number of classes.
        strides: The stride of each level.
    """

    labels_on_host = False  # whether `criterion` takes `targets` on the host instead of the network's device
    accelerated_forward: Callable[[Tensor], Any] | None = None  # replaces `predict` in training

    def __init__(self, graph: GraphBuilder, criterion: nn.Module, classes: int, strides: Sequence[int]) -> None:
        nn.Module.__init__(self)  # DetectionModel's own would parse a YAML file, which cannot name our blocks
        self.model: Any = nn.Sequential(*graph.layers)
        self.criterion = criterion
        sources = (layer.f if isinstance(layer.f, list) else [layer.f] for layer in graph.layers)
        self.save = sorted({index for indices in sources for index in indices if index != -1})
        self.stride = torch.tensor(strides, dtype=torch.float32)
        self.nc = classes
        self.names = {index: str(index) for index in range(classes)}
        self.yaml = {"nc": classes, "channels": 3}
        self.task = "detect"
        initialize_weights(self)

    @property
    def has_static_graph(self) -> bool:
        """Whether every tensor shape follows from the input's, as compilation and fused accumulation require."""
        return not isinstance(self.criterion, nn.Identity)  # torchvision's detectors compute losses in their heads

    def prepare(self, training: TrainingContext) -> None:
        """Configure the network from `training`. State that inference or a resumed run needs must be a buffer."""

    def compute_losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Run the network, under autocast if it is enabled, and the criterion, with autocast disabled.

        Args:
            images: (B, 3, H, W) in [0, 1].
            targets: The ground-truth boxes of the batch.

        Returns:
            Each weighted loss term as a scalar, by name.
        """
        outputs = (self.accelerated_forward or self.predict)(images)
        with torch.autocast(images.device.type, enabled=False):
            return self.criterion(outputs, targets)

    def compute_grouped_losses(self, outputs: Any, targets: Targets, group_count: int) -> dict[str, Tensor]:
        """Return the mean of each loss term over `group_count` micro-batches that ran in one forward pass."""
        group_size = len(outputs.logits) // group_count
        terms = [
            self.criterion(group, targets.select_images(index * group_size, group_size))
            for index, group in enumerate(outputs.split(group_size))
        ]
        return {name: torch.stack([group[name] for group in terms]).mean() for name in terms[0]}

    def loss(self, batch: dict[str, Any], preds: None = None) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss times the image count, and its terms. `batch["group_count"]` counts fused micro-batches."""
        images, targets, group_count = batch["img"], Targets.from_batch(batch), batch.get("group_count", 1)
        targets = targets if self.labels_on_host else targets.to(images.device)
        if group_count == 1:
            terms = self.compute_losses(images, targets)
        else:
            outputs = (self.accelerated_forward or self.predict)(images)
            with torch.autocast(images.device.type, enabled=False):
                terms = self.compute_grouped_losses(outputs, targets, group_count)
        total = torch.stack(list(terms.values())).sum() * len(images)
        return total, {name: term.detach() for name, term in terms.items()}

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Run every layer but the head on (B, 3, H, W) `images`. Returns one (B, C, h, w) feature map per level."""
        *body, head = self.model
        layer_outputs = {-1: images}
        for layer in body:
            layer_outputs[-1] = layer(
                layer_outputs[layer.f] if isinstance(layer.f, int) else [layer_outputs[index] for index in layer.f]
            )
            if layer.i in self.save:
                layer_outputs[layer.i] = layer_outputs[-1]
        return [layer_outputs[index] for index in head.f[: len(self.stride)]]

    def decode_dense(self, features: list[Tensor]) -> Tensor:
        """Run the head at every cell of `features`. Returns Ultralytics' (B, 4 + classes, cells)."""
        outputs = self.model[-1](features)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    def forward_head(self, features: list[Tensor]) -> list[LazyPredictions]:
        """Run the head at inference. Returns the predictions of each image."""
        return [LazyPredictions.from_dense(output.float()) for output in self.decode_dense(features)]

    def predict_lazily(self, images: Tensor) -> list[LazyPredictions]:
        """Run the network on (B, 3, H, W) `images`. Returns each image's predictions, with boxes decoded on demand."""
        return self.forward_head(self.extract_features(images))

    def detect(self, images: Tensor, confidence: float, iou: float, max_detections: int) -> list[Tensor]:
        """Run the network and NMS.

        Args:
            images: (B, 3, H, W) in [0, 1].
            confidence: The score threshold.
            iou: The IoU threshold of NMS.
            max_detections: The maximum number of detections per image.

        Returns:
            One (n, 6) tensor per image: xyxy box in pixels, score and class, by descending score.
        """
        return [predictions.apply_nms(confidence, iou, max_detections) for predictions in self.predict_lazily(images)]
