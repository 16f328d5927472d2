"""Prediction on a GPU: half precision, and one CUDA graph for each input shape."""

from collections.abc import Sequence

import torch
from torch import Tensor

from repro.acceleration.cuda.cuda_graphs import GraphedFunction
from repro.models.detector import Detector


class GraphedNetwork:
    """Run a network from uint8 pixels to decoded predictions.

    Args:
        network: A YOLO network after Conv-BN fusion. The layers before its head are converted to `dtype` in place.
            The head stays in float32, because float16 resolves only whole pixels beyond x = 1024.
        dtype: The precision of those layers.
    """

    def __init__(self, network: Detector, dtype: torch.dtype = torch.float16) -> None:
        self.network, self.dtype = network, dtype
        network.model[:-1].to(dtype, memory_format=torch.channels_last)
        self.graphed = GraphedFunction(self._forward)

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Tensor:
        """From (B, H, W, 3) BGR pixels to (B, 4 + classes, cells), valid until the next call."""
        return self.graphed([pixels])[0]

    def _forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        images = inputs[0].flip(3).permute(0, 3, 1, 2).to(self.dtype) / 255
        return [
            self.network.decode_dense([feature_map.float() for feature_map in self.network.extract_features(images)])
        ]
