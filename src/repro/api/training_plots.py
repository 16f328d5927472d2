"""The images in a run directory that show its batches and its learning curve, under Ultralytics' file names."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from ultralytics.utils.plotting import Annotator, colors, plot_results

from repro.data import Sample, read_image
from repro.engine.inference import detect
from repro.engine.run_log import RESULTS_FILENAME, throttle_callback
from repro.engine.trainer import Trainer
from repro.losses.targets import Targets
from repro.scoring import Detections

TRAIN_BATCH_COUNT, MAX_TRAIN_IMAGES, MAX_VAL_IMAGES = 3, 16, 4
MAX_GRID_SIZE = 2560
MIN_LABELED_SIZE = 32  # a smaller box shows its class only by its color, since a label would hide the object
MIN_CONFIDENCE = 0.25
RESULTS_PLOT_SECONDS = 300

AnnotatedImage = tuple[NDArray[np.uint8], NDArray, NDArray]  # BGR pixels, (n, 4) xyxy boxes, (n,) class indices


def add_plot_callbacks(trainer: Trainer, directory: Path) -> None:
    """Make `trainer` write sample batches, and `results.svg` periodically and at the end."""

    def plot_curve(_: Trainer) -> None:
        if (directory / RESULTS_FILENAME).exists():
            plot_results(directory / RESULTS_FILENAME)

    trainer.add_callback("on_train_start", lambda _: save_training_batches(trainer, directory))
    trainer.add_callback("on_fit_epoch_end", throttle_callback(plot_curve, RESULTS_PLOT_SECONDS, delay=True))
    trainer.add_callback("on_train_end", plot_curve)
    trainer.add_callback("on_train_end", lambda _: save_validation_batch(trainer, directory))


def save_training_batches(trainer: Trainer, directory: Path) -> None:
    """Write the first augmented batches with their boxes, as `train_batch<step>.jpg`."""
    batches = trainer.batches.shard(0, math.ceil(trainer.batch_size / MAX_TRAIN_IMAGES))
    for step in range(min(TRAIN_BATCH_COUNT, len(batches))):
        batch = batches[step]
        image_indices, labels, boxes = (part.numpy() for part in Targets.from_batch(batch))
        images = [
            (pixels, boxes[image_indices == index], labels[image_indices == index])
            for index, pixels in enumerate(batch["img"].flip(1).permute(0, 2, 3, 1).numpy())
        ]
        save_image_grid(directory / f"train_batch{step}.jpg", images)


def save_validation_batch(trainer: Trainer, directory: Path) -> None:
    """Write evenly spaced val images with their ground truth, and with the detections of the run's result."""
    if trainer.val is None:
        return
    samples = trainer.val.samples[:: math.ceil(len(trainer.val.samples) / MAX_VAL_IMAGES)]
    recipe = trainer.args.model_copy(update={"conf": MIN_CONFIDENCE})
    detections = detect(trainer.result, replace(trainer.val, samples=samples), recipe)
    images = [read_image(sample) for sample in samples]
    sources_by_kind: dict[str, Sequence[Sample | Detections]] = {
        "labels": samples,
        "pred": [detections[sample.name] for sample in samples],
    }
    for kind, sources in sources_by_kind.items():
        annotated = [(image, source.boxes, source.labels) for image, source in zip(images, sources, strict=True)]
        save_image_grid(directory / f"val_batch0_{kind}.jpg", annotated)


def save_image_grid(path: Path, images: Sequence[AnnotatedImage]) -> None:
    """Write `images` as one JPEG. Ultralytics' `plot_images` would try to download a font."""
    column_count = math.ceil(len(images) ** 0.5)
    height, width = np.max([image.shape[:2] for image, _, _ in images], 0)
    scale = min(MAX_GRID_SIZE / column_count / max(height, width), 1)
    cell_height, cell_width = math.ceil(height * scale), math.ceil(width * scale)
    row_count = math.ceil(len(images) / column_count)
    grid = np.full((row_count * (cell_height + 2), column_count * (cell_width + 2), 3), 255, np.uint8)
    for index, (image, boxes, labels) in enumerate(images):
        size = [math.ceil(side * scale) for side in image.shape[1::-1]]
        annotator = Annotator(cv2.resize(image, size, interpolation=cv2.INTER_AREA), line_width=1)
        for box, label in zip(boxes * scale, labels, strict=True):
            text = str(label) if min(box[2:] - box[:2]) >= MIN_LABELED_SIZE else ""
            annotator.box_label(box.tolist(), text, colors(label, bgr=True))
        top, left = np.multiply(divmod(index, column_count), (cell_height + 2, cell_width + 2)) + 1
        grid[top : top + size[1], left : left + size[0]] = annotator.result()
    path.write_bytes(cv2.imencode(".jpg", grid)[1].tobytes())
