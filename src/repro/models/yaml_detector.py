"""A detector from the contents of an Ultralytics model YAML file, with this package's head and losses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from repro.blocks import DGA
from repro.errors import ReproError
from repro.losses.anchor_free_loss import AnchorFreeLoss
from repro.losses.degradation import degradation_loss
from repro.losses.predictions import REG_MAX, AnchorFreePredictions
from repro.losses.targets import Targets
from repro.models.baselines.upstream_yolo import AnchorFreeDetector
from repro.models.custom_blocks import CUSTOM_BLOCKS, REGISTRATION_HINT
from repro.models.detector import Detector
from repro.models.dgf import validate_degradation_options
from repro.models.graph import GraphBuilder
from repro.models.heads.anchor_free_head import AnchorFreeHead, has_legacy_class_branch
from repro.models.model_yaml import validate_architecture
from repro.models.yaml_layers import build_layers, is_builtin_module, parse_activation, set_activation

MAX_STRIDE = 32  # images are padded to a multiple of it
PROBE_SIZE = 128  # of the image that measures the strides


class MultiGuidanceHead(AnchorFreeHead):
    """A head for any number of DGA blocks. `guidance` holds their flattened maps, concatenated to (B, cells)."""

    def forward(self, x: list[Any], lazy: bool = False) -> Any:
        outputs = super().forward(x[: self.nl], lazy)
        if isinstance(outputs, AnchorFreePredictions) and len(x) > self.nl:
            return outputs._replace(guidance=torch.cat([logits.flatten(1) for _, logits in x[self.nl :]], 1))
        return outputs


class MultiGuidanceLoss(AnchorFreeLoss):
    """The loss of a `MultiGuidanceHead`. Its degradation term is the mean over the maps, each at its own stride."""

    guidance_strides: Sequence[int] = ()

    def forward(self, cells: AnchorFreePredictions, targets: Targets, group_count: int = 1) -> dict[str, Tensor]:
        terms = super().forward(cells._replace(guidance=None), targets, group_count)
        if cells.guidance is not None and self.lambda_deg:
            height, width = (size * self.strides[0] for size in cells.shapes[0])
            maps = cells.guidance.split([height * width // stride**2 for stride in self.guidance_strides], 1)
            losses = [
                degradation_loss(logits.unflatten(1, (1, height // stride, -1)), targets, stride, self.tau)
                for logits, stride in zip(maps, self.guidance_strides, strict=True)
            ]
            terms["deg"] = self.lambda_deg * torch.stack(losses).mean()
        return terms


def build_yaml_detector(
    classes: int,
    architecture: dict[str, Any],
    scale: str | None = None,
    lambda_deg: float = 0.1,
    tau: float = 2.0,
    box_loss: str = "ciou",
) -> Detector:
    """Build the network of a model YAML file. A checkpoint holds `architecture`, so it may name nothing but layers.

    Args:
        classes: The number of classes.
        architecture: The result of `read_architecture`.
        scale: A key of the file's `scales`.
        lambda_deg: The weight of the degradation loss, if the file has a DGA block.
        tau: The degradation threshold, in cells of each DGA block's feature map.
        box_loss: "ciou" or "wiou".
    """
    validate_degradation_options(lambda_deg, tau)
    architecture = validate_architecture(architecture, "architecture")
    if scale:
        architecture = validate_architecture(architecture | {"scale": scale}, "architecture")
    _validate_modules(architecture)
    try:
        sequence: Any = build_layers(architecture | {"nc": classes}, 3)[0]
    except ReproError:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError, AssertionError, RuntimeError, SyntaxError) as error:
        raise ReproError(f"Ultralytics cannot build its layers from their arguments: {error!r}") from error

    *layers, upstream_head = sequence
    shapes = _measure_output_shapes(layers)
    levels = [index % len(layers) for index in upstream_head.f]
    guided = [index for index, layer in enumerate(layers) if isinstance(layer, DGA)]
    strides = [PROBE_SIZE // shapes[index][2] for index in levels]
    if strides != sorted(strides):
        raise ReproError(f"Detect must list its levels from the finest to the coarsest, but has strides {strides}.")
    channels = [shapes[index][1] for index in levels]
    head = MultiGuidanceHead(classes, channels, strides, has_legacy_class_branch(upstream_head), upstream_head.reg_max)
    if activation := parse_activation(architecture.get("activation")):
        set_activation(head, activation)
    graph, criterion = GraphBuilder(layers), MultiGuidanceLoss(strides, box_loss, lambda_deg, tau)
    criterion.guidance_strides = [PROBE_SIZE // shapes[index][2] for index in guided]
    graph.add(head, levels + guided)
    return AnchorFreeDetector(graph, criterion, classes, strides)


def _validate_modules(architecture: dict[str, Any]) -> None:
    """Reject each name that is not a layer. Ultralytics' parser would call any function that its module imports."""
    *rows, (sources, _, head_name, _) = architecture["backbone"] + architecture["head"]
    if head_name != "Detect" or not isinstance(sources, list):
        raise ReproError(f"the last layer must be Detect on a list of layers, not {head_name} on {sources}.")
    if architecture.get("reg_max", REG_MAX) not in (1, REG_MAX):
        raise ReproError(f"reg_max must be 1 or {REG_MAX}, not {architecture['reg_max']}.")
    for index, (_, _, name, _) in enumerate(rows):
        if name == "TorchVision":
            raise ReproError(f"layer {index}: TorchVision downloads weights. Wrap it in a registered block.")
        if not (is_builtin_module(name) or name in CUSTOM_BLOCKS):
            raise ReproError(f"layer {index}: there is no block named {name!r}. {REGISTRATION_HINT}")


def _measure_output_shapes(layers: Sequence[Any]) -> list[torch.Size]:
    """Run `layers` on one image of `PROBE_SIZE`, and return the shape of each layer's first output."""
    body, outputs, shapes = nn.ModuleList(layers).eval(), {-1: torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE)}, []
    for layer in layers:
        inserted_count = sum(isinstance(each, DGA) for each in layers[: layer.i])  # Index layers that the file lacks
        name = f"layer {layer.i - inserted_count} ({layer.type.rpartition('.')[2]})"
        try:
            with torch.no_grad():
                output = layer(outputs[layer.f] if isinstance(layer.f, int) else [outputs[index] for index in layer.f])
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise ReproError(f"{name} does not fit its input: {error}") from error
        features = output[0] if isinstance(output, tuple | list) else output
        if not (isinstance(features, Tensor) and features.ndim == 4):
            raise ReproError(f"{name} must return a (B, C, H, W) tensor.")
        if features.shape[2] * MAX_STRIDE < PROBE_SIZE:
            raise ReproError(f"{name} has stride {PROBE_SIZE // features.shape[2]}, and the maximum is {MAX_STRIDE}.")
        outputs[-1] = outputs[layer.i] = output
        shapes.append(features.shape)
    body.train()
    return shapes
