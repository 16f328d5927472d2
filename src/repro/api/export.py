"""ONNX and OpenVINO export through Ultralytics' exporter, and the metadata of exported models."""

import ast
import copy
import shutil
import tempfile
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from ultralytics.engine.exporter import Exporter as UltralyticsExporter
from ultralytics.nn.backends.base import BaseBackend
from ultralytics.nn.modules import Detect
from ultralytics.utils import YAML

from repro.api.predictor import remove_analytics_callbacks
from repro.api.settings import ExportSettings, PredictSettings, parse_device
from repro.errors import ReproError
from repro.models.detector import Detector
from repro.utils import environment
from repro.utils.files import create_unique_path

SUFFIXES = {"onnx": ".onnx", "openvino": "_openvino_model"}
NMS_SETTINGS = ("conf", "iou", "max_det", "agnostic_nms")


@dataclass(frozen=True)
class ExportMetadata:
    """What `predict` must know about an exported model."""

    names: dict[int, str]
    imgsz: list[int]  # the height and width that it was traced at
    dynamic: bool
    has_nms: bool
    is_float16: bool
    nms_settings: dict[str, Any]  # empty for an export of version 0.1
    trained: bool

    def require_compatible(self, settings: PredictSettings) -> None:
        """Raise for a setting that the exported graph would ignore."""
        if settings.imgsz not in (None, self.imgsz) and not self.dynamic:
            raise ReproError(
                f"imgsz={settings.imgsz}: this export has the fixed input size {self.imgsz}. Export it again at that "
                "imgsz, or with dynamic=True."
            )
        if settings.embed or settings.visualize or settings.compile:
            raise ReproError("embed, visualize and compile need a checkpoint, not an exported model.")
        if settings.dnn and self.is_float16:
            raise ReproError("dnn=True: OpenCV cannot run a float16 export. Omit dnn, or export with quantize=32.")
        for name, embedded in self.nms_settings.items() if self.has_nms else ():
            value = getattr(settings, name)
            if name in settings.model_fields_set and value not in (None, embedded):
                is_stricter = value > embedded if name == "conf" else name == "max_det" and value < embedded
                if not is_stricter:
                    raise ReproError(f"{name}={value}: this export embeds NMS with {name}={embedded}.")


def is_export_path(path: Path) -> bool:
    return path.name.lower().endswith(tuple(SUFFIXES.values()))


def read_export_metadata(path: Path) -> ExportMetadata:
    """Read the metadata of an ONNX file or an OpenVINO directory, or raise if it has none."""
    metadata = BaseBackend.read_metadata(path)

    def read_field(name: str, default: Any = None) -> Any:
        value = metadata.get(name, default)
        return ast.literal_eval(value) if isinstance(value, str) else value  # ONNX stores each value as text

    if metadata.get("task") != "detect":
        raise ReproError(f"{path} is truncated or corrupt, or is not an exported detector: its metadata is missing.")
    arguments = read_field("args", {})
    return ExportMetadata(
        names=read_field("names"),
        imgsz=list(read_field("imgsz")),
        dynamic=bool(arguments.get("dynamic")),
        has_nms=bool(arguments.get("nms")),
        is_float16=arguments.get("quantize") == 16,
        nms_settings=read_field("nms_settings", {}),
        trained=read_field("trained", True),
    )


class Exporter(UltralyticsExporter):
    trained = True
    simplify = False

    def export_onnx(self) -> str:
        self.args.simplify = self.simplify  # Ultralytics rejects simplify=False as an argument of OpenVINO exports
        nms_settings = {name: getattr(self.args, name) for name in NMS_SETTINGS}
        self.metadata |= {"nms_settings": nms_settings, "trained": self.trained}
        self.metadata["stride"] = max(self.metadata["stride"], 32)  # letterbox as for the checkpoint
        path = super().export_onnx()
        if self.args.quantize == 16 and self.args.format == "onnx":
            _sort_nodes(path)
        return path

    def export_openvino(self) -> str:
        """Convert from ONNX, because Ultralytics' own conversion needs `torch.jit.trace`, which PyTorch 2.16 lacks."""
        import openvino

        graph = openvino.Core().read_model(self.export_onnx())
        directory = self.file.with_name(self.file.stem + SUFFIXES["openvino"])
        openvino.save_model(graph, directory / f"{self.file.stem}.xml", compress_to_fp16=self.args.quantize == 16)
        YAML.save(directory / "metadata.yaml", self.metadata)
        return str(directory)


def _sort_nodes(path: str) -> None:
    """Sort an ONNX graph topologically, as the format requires. The float16 conversion appends its casts at the end."""
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = onnx.load(path)
    OnnxModel.graph_topological_sort(model.graph)
    onnx.save(model, path)


def export_network(
    network: Detector,
    stem: Path,
    settings: ExportSettings,
    defaults: dict[str, Any],
    callbacks: dict[str, list[Any]],
    trained: bool,
) -> Path:
    """Export `network`, without overwriting an earlier export unless `settings.exist_ok`.

    Args:
        network: It is not modified.
        stem: The output path without its number and suffix.
        settings: The user's settings.
        defaults: The checkpoint's `imgsz`, `iou` and `max_det`.
        callbacks: Ultralytics' callbacks by event.
        trained: Stored in the metadata, so that `predict` can reject an untrained export.

    Returns:
        The ONNX file or the OpenVINO directory.
    """
    exporter = Exporter(overrides=_build_arguments(network, settings, defaults), _callbacks=callbacks)
    exporter.trained, exporter.simplify, suffix = trained, settings.simplify, SUFFIXES[settings.format]
    remove_analytics_callbacks(exporter.callbacks)
    stem.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=stem.parent) as directory:
        network = copy.copy(network)
        network.pt_path = str(Path(directory, f"{stem.name}.safetensors"))  # the exporter writes beside this path
        with warnings.catch_warnings(action="ignore"):  # the tracer warns about every Python branch on a shape
            exported = Path(exporter(model=network))
        torch.set_num_threads(environment.get_thread_count())  # the exporter sets it to one fewer than the cores
        path = Path(f"{stem}{suffix}")
        if not settings.exist_ok:
            path = create_unique_path(stem, suffix, directory=exported.is_dir())
        if path.is_dir():
            shutil.rmtree(path)
        return exported.replace(path)


def _build_arguments(network: Detector, settings: ExportSettings, defaults: dict[str, Any]) -> dict[str, Any]:
    from torchvision.models.swin_transformer import ShiftedWindowAttention  # importing torchvision takes seconds

    if not (find_spec(settings.format) and find_spec("onnx")):
        raise ReproError(f'format={settings.format} needs an extra: pip install ".[{settings.format}]".')
    if settings.simplify and not find_spec("onnxslim"):
        raise ReproError("simplify=True needs onnxslim: pip install onnxslim")
    if settings.format == "openvino" and (settings.opset or settings.simplify):
        raise ReproError("opset and simplify apply only to format=onnx.")
    if settings.nms and not isinstance(network.model[-1], Detect):
        raise ReproError(f"nms=True is not supported for the head of {network.description['model']}.")
    if not settings.nms and (settings.conf is not None or settings.max_det or settings.agnostic_nms):
        raise ReproError("conf, max_det and agnostic_nms apply to an export only with nms=True.")
    # Tracing turns Swin's window padding and attention mask into constants.
    has_swin = any(isinstance(module, ShiftedWindowAttention) for module in network.modules())
    if settings.dynamic and has_swin:
        raise ReproError(f"dynamic=True is not supported for {network.description['model']}, which has Swin blocks.")
    arguments = defaults | settings.model_dump(exclude={"half", "exist_ok", "simplify"}, exclude_none=True)
    return arguments | {
        "mode": "export",
        "device": parse_device("cpu" if settings.device is None else settings.device),
        "dynamic": not (has_swin or settings.nms) if settings.dynamic is None else settings.dynamic,
        "nms": settings.nms or None,
        "quantize": settings.precision,
    }
