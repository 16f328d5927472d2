"""The backbone and neck in OpenVINO or ONNX Runtime. The head stays in PyTorch, which decodes boxes lazily."""

import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from repro.models.detector import Detector
from repro.utils import environment

FeatureExtractor = Callable[[Tensor], list[Tensor]]  # from (B, 3, H, W) images to the head's input feature maps
Session = Callable[[NDArray], Sequence[NDArray]]  # the same, on channels-last arrays


def _create_openvino_session(graph: bytes, float32: bool) -> Session:
    import openvino

    core, threads = openvino.Core(), torch.get_num_threads()
    stream_count = max(environment.get_thread_count() // threads, 1)
    settings = {
        "NUM_STREAMS": str(stream_count),
        "INFERENCE_NUM_THREADS": str(stream_count * threads),
        "ENABLE_CPU_PINNING": "NO",
    }
    precision = {"INFERENCE_PRECISION_HINT": "f32"} if float32 else {}
    compiled = core.compile_model(core.read_model(graph), "CPU", settings | precision)
    # An inference request is not thread-safe, so each call creates one.
    return lambda pixels: compiled.create_infer_request().infer(pixels, share_inputs=True).to_tuple()


def _create_onnxruntime_session(graph: bytes) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the head needs those cores next
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})


def get_installed_runtimes() -> dict[str, Callable[[bytes], Session]]:
    """Return a session factory for each runtime. OpenVINO defaults to 16-bit floats where the CPU supports them."""
    factories: dict[str, Callable[[bytes], Session]] = {}
    if find_spec("openvino"):
        factories |= {
            "openvino": partial(_create_openvino_session, float32=False),
            "openvino float32": partial(_create_openvino_session, float32=True),
        }
    if find_spec("onnxruntime"):
        factories["onnxruntime"] = _create_onnxruntime_session
    return factories if find_spec("onnx") else {}


class _ChannelsLastFeatures(nn.Module):
    def __init__(self, network: Detector) -> None:
        super().__init__()
        self.network, self.training = network, False

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(each.permute(0, 2, 3, 1) for each in self.network.extract_features(pixels.permute(0, 3, 1, 2)))


def export_feature_graph(network: Detector, images: Tensor) -> bytes:
    """Return a serialized ONNX graph of the backbone and neck, for the shape of `images`."""
    example = (images.permute(0, 2, 3, 1),)
    # The tracer warns about shapes, which are fixed here anyway.
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        file = Path(directory, "features.onnx")
        torch.onnx.export(_ChannelsLastFeatures(network), example, str(file), input_names=["pixels"], dynamo=False)
        return file.read_bytes()


def wrap_session(session: Session) -> FeatureExtractor:
    """Adapt a session to (B, C, H, W) tensors."""

    def extract_features(images: Tensor) -> list[Tensor]:
        pixels = images.permute(0, 2, 3, 1).contiguous().numpy()
        return [torch.from_numpy(each).permute(0, 3, 1, 2) for each in session(pixels)]

    return extract_features
