"""Large frames and long videos made from a dataset's images, which VisDrone-DET does not provide."""

from collections import Counter
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path

import cv2
import numpy as np

from repro.api.outputs import write_jpeg
from repro.data import Sample, Split, read_image
from repro.errors import ReproError

VIDEO_SIZE = (1920, 1080)  # width and height
VIDEO_FPS = 30
PAN_PIXELS = 6  # the camera's horizontal motion per frame


def stitch_frames(split: Split, directory: Path, frame_count: int, columns: int, rows: int) -> Split:
    """Write frames that are each a grid of images, and return them with their ground truth.

    Args:
        split: Its images of the most common size are used, at even intervals and each at most once.
        directory: Receives the frames, as JPEG files.
        frame_count: The number of frames, if `split` has enough images.
        columns: The images in a frame's width.
        rows: The images in a frame's height.
    """
    ((size, image_count),) = Counter(sample.get_size() for sample in split.samples).most_common(1)
    if image_count < (cell_count := columns * rows):
        raise ReproError(f"A stitched frame needs {cell_count} images of one size, but {split.name} has {image_count}.")
    samples = [sample for sample in split.samples if sample.get_size() == size]
    frame_count = min(frame_count, image_count // cell_count)
    groups = batched(samples[:: image_count // (frame_count * cell_count)], cell_count, strict=False)
    frames = [
        _stitch_frame(group, columns, directory / f"{index:03}.jpg")
        for index, group in enumerate(islice(groups, frame_count))
    ]
    return replace(split, dataset="custom", samples=tuple(frames))


def _stitch_frame(samples: tuple[Sample, ...], columns: int, path: Path) -> Sample:
    pixels = np.vstack([np.hstack(row) for row in batched(map(read_image, samples), columns, strict=True)])
    write_jpeg(path, pixels)
    width, height = samples[0].get_size()
    offsets = [[index % columns * width, index // columns * height] * 2 for index in range(len(samples))]
    return Sample(
        name=path.stem,
        path=path,
        scene=path.stem,
        width=pixels.shape[1],
        height=pixels.shape[0],
        boxes=np.concatenate([sample.boxes + offset for sample, offset in zip(samples, offsets, strict=True)]),
        labels=np.concatenate([sample.labels for sample in samples]),
        occlusion=np.concatenate([sample.occlusion for sample in samples]),
        ignored=np.concatenate([sample.ignored + offset for sample, offset in zip(samples, offsets, strict=True)]),
    )


def write_flight_video(split: Split, path: Path, frame_count: int) -> Path:
    """Write an MPEG-4 video that pans along the images of `split`, placed side by side at `VIDEO_SIZE`."""
    width = VIDEO_SIZE[0]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), VIDEO_FPS, VIDEO_SIZE)
    image_count = (frame_count - 1) * PAN_PIXELS // width + 2
    samples = [split.samples[index * len(split.samples) // image_count] for index in range(image_count)]
    for frame_index in range(frame_count):
        image_index, left = divmod(frame_index * PAN_PIXELS, width)
        if left < PAN_PIXELS:
            strip = np.hstack([cv2.resize(read_image(each), VIDEO_SIZE) for each in samples[image_index:][:2]])
        writer.write(strip[:, left : left + width].copy())  # OpenCV reads past the end of a strided view
    writer.release()
    return path
