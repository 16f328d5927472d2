"""Ultralytics' own anchor-free networks, with this package's head and loss instead of upstream's."""

from typing import Any

from torch import Tensor
from ultralytics.nn.tasks import parse_model, yaml_model_load

from repro.losses.anchor_free_loss import AnchorFreeLoss
from repro.losses.targets import Targets
from repro.models.detector import Detector, TrainingContext
from repro.models.graph import GraphBuilder
from repro.models.heads.anchor_free_head import AnchorFreeHead, has_legacy_class_branch
from repro.models.heads.nms import LazyPredictions
from repro.utils import devices


class AnchorFreeDetector(Detector):
    """A detector that ends in an `AnchorFreeHead`."""

    criterion: AnchorFreeLoss
    labels_on_host = True

    def prepare(self, training: TrainingContext) -> None:
        self.criterion.enlarge, self.criterion.iou_power = training.recipe.enlarge, training.recipe.iou_power
        self.criterion.cls = training.recipe.cls
        self.criterion.box_gain, self.criterion.dfl_gain = training.recipe.box, training.recipe.dfl
        self.criterion.box.set_step_count(training.steps)
        if training.recipe.small_boxes and not training.has_initial_weights:
            self.model[-1].initialize_small_boxes()

    def compute_grouped_losses(self, outputs: Any, targets: Targets, group_count: int) -> dict[str, Tensor]:
        return self.criterion(outputs, targets, group_count)

    def decode_dense(self, features: list[Tensor]) -> Tensor:
        return self.model[-1].decode_dense(features, self.criterion.strides)

    def forward_head(self, features: list[Tensor]) -> list[LazyPredictions]:
        # On a GPU, the synchronization that selecting cells needs takes longer than the dense box branch.
        return (
            super().forward_head(features)
            if devices.is_accelerator_tensor(features[0])
            else self.model[-1](features, lazy=True)
        )


def load_upstream_layers(config: str) -> list[Any]:
    """The layers of one of the YAML files that Ultralytics ships."""
    return list(parse_model(yaml_model_load(config), ch=3, verbose=False)[0])


def build_upstream_yolo(classes: int, config: str, box_loss: str = "ciou") -> Detector:
    """Of YOLO26's two heads this keeps the one-to-many, which needs NMS and which alone trains the body."""
    *layers, head = load_upstream_layers(config)
    graph, strides = GraphBuilder(layers), (4, 8, 16, 32)[-head.nl :]
    channels = [branch[0].conv.in_channels for branch in head.cv2]
    graph.add(AnchorFreeHead(classes, channels, strides, has_legacy_class_branch(head), head.reg_max), head.f)
    return AnchorFreeDetector(graph, AnchorFreeLoss(strides, box_loss), classes, strides)
