"""From JPEG files to boxes, against `YOLO.predict` with the same network in PyTorch and in OpenVINO."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ultralytics import YOLO

from repro.api import load
from repro.bench.subprocesses import Pause, compare_in_subprocesses
from repro.bench.upstream import load_upstream_model
from repro.bench.weights import prepare_checkpoint
from repro.data import Split, for_task, open_split, select
from repro.runs.model_sizes import compute_frame_height
from repro.scoring import Detections, score
from repro.utils.devices import select_device

IMAGE_COUNT = 48


def run(data: Path, weights: Path | None = None) -> list[dict[str, Any]]:
    """Return one row per case. Both implementations use the default `conf`, and `ap50` scores their boxes."""
    open_split(data, "val")  # raise a data error here, not in a subprocess
    peers = {"YOLO.predict": "pt"}
    if find_spec("openvino") and select_device().type == "cpu":
        peers["OpenVINO export"] = "openvino"
    with prepare_checkpoint(data, weights) as checkpoint:
        predict = partial(_predict, data, checkpoint)
        rows = [
            compare_in_subprocesses(
                "one image", "YOLO.predict", partial(predict, "repro", 1), partial(predict, "pt", 1), 15, warmup=3
            )
        ]
        for peer, runtime in peers.items():
            implementations = partial(predict, "repro", IMAGE_COUNT), partial(predict, runtime, IMAGE_COUNT)
            rows.append(compare_in_subprocesses(f"{IMAGE_COUNT} images", peer, *implementations, 3))
    return rows


def _predict(data: Path, checkpoint: Path, runtime: str, image_count: int, pause: Pause) -> None:
    model: Any = load(checkpoint)
    directory = checkpoint.with_name(f"{runtime}-{image_count}")
    split = _link_images(for_task(open_split(data, "val"), model.ckpt["task"]), image_count, directory)
    source = next(directory.iterdir()) if image_count == 1 else directory
    settings = {name: model.overrides[name] for name in ("imgsz", "iou", "max_det")}
    if runtime == "repro":
        settings["half"] = True if select_device().type == "cuda" else None
        settings["runtime"] = "fastest"  # the selection, like the peer's export, ends before the timing starts
    elif runtime == "openvino":
        # Ultralytics' default, and fastest, export has a fixed shape: here that of a letterboxed 16:9 frame.
        # Its own converter needs `torch.jit.trace`, which PyTorch 2.16 lacks, so this package's writes the file.
        settings["imgsz"] = [compute_frame_height(settings["imgsz"]), settings["imgsz"]]
        model = YOLO(model.export("openvino", imgsz=settings["imgsz"], dynamic=False), task="detect")
    else:
        model = load_upstream_model(checkpoint)

    boxes = [result.boxes.cpu().numpy() for result in model.predict(source, **settings)]
    detections = {
        sample.name: Detections(each.xyxy, each.conf, each.cls.astype(int))
        for sample, each in zip(split.samples, boxes, strict=True)
    }
    if runtime == "repro":
        runtime = ", ".join(sorted({name for name, _ in model.predictor.runtime_selector.selected.values()})) or "torch"
    ap50 = score(split, detections, "ultralytics")["ap50"]
    while True:
        pause(boxes=sum(map(len, boxes)), ap50=ap50, runtime=runtime)
        model.predict(source, **settings)


def _link_images(split: Split, image_count: int, directory: Path) -> Split:
    """Symlink evenly spaced images of `split` into `directory`, in order, and return that subset."""
    samples = split.samples[:: max(len(split.samples) // image_count, 1)][:image_count]
    subset = select(split, [sample.name for sample in samples])
    directory.mkdir(exist_ok=True)
    for index, sample in enumerate(subset.samples):
        link = directory / f"{index:03}{sample.path.suffix}"
        link.unlink(missing_ok=True)
        link.symlink_to(sample.path.absolute())
    return subset
