"""Prediction sources. Files are decoded as in training, and unreadable input raises where Ultralytics would skip it."""

import copy
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from ultralytics.data.loaders import LoadImagesAndVideos, SourceTypes

from repro.acceleration import map_in_threads
from repro.api.video import count_video_packets, is_container_truncated
from repro.data.images import decode_image, scale_to_uint8
from repro.errors import ReproError

Batch = tuple[list[str], list[NDArray], list[str]]  # paths, BGR images and log prefixes, as Ultralytics' loaders yield

log = logging.getLogger(__name__)


class FileLoader(LoadImagesAndVideos):
    """Batches of image files, then of video frames.

    Args:
        source: A file, a directory, a glob pattern, a text file of paths, or a sequence of those.
        batch_size: The number of images or frames in a batch.
        frame_stride: Only every `frame_stride`-th video frame is returned.
    """

    files: list[str]
    cap: cv2.VideoCapture | None

    def __init__(self, source: str | Path | Sequence[str | Path], batch_size: int, frame_stride: int) -> None:
        try:
            super().__init__(source, batch_size, frame_stride)
        except FileNotFoundError as error:
            raise ReproError(" ".join(str(error).split())) from None
        self.source_type, self.count = SourceTypes(), 0
        if not isinstance(source, str | Path):  # Ultralytics sorts a list, but results must follow the caller's order
            order = {str(Path(path).absolute()): index for index, path in enumerate(source)}
            self.sort_images(lambda path: order.get(path, len(order)))

    def _new_video(self, path: str) -> None:
        self.cap = None  # `_read_video` opens each video when it is reached

    @property
    def has_video(self) -> bool:
        return self.nf > self.ni

    def sort_images(self, key: Callable[[str], Any]) -> None:
        self.files[: self.ni] = sorted(self.files[: self.ni], key=key)

    def get_image_batches(self) -> list[Sequence[int]]:
        """Return the indices into `files` of each batch of images."""
        return list(itertools.batched(range(self.ni), self.bs))  # noqa: B911

    def read_images(self, indices: Sequence[int]) -> Batch:
        """Decode one batch of images. This method is thread-safe."""
        paths = [self.files[index] for index in indices]
        prefixes = [f"image {index + 1}/{self.nf} {self.files[index]}: " for index in indices]
        return paths, [decode_image(Path(path)) for path in paths], prefixes

    def __iter__(self) -> Iterator[Batch]:
        self.mode = "image"
        yield from map(self.read_images, self.get_image_batches())
        yield from self.read_videos()

    def read_videos(self) -> Iterator[Batch]:
        """Yield each video's batches. `mode`, `frame` and `fps` describe the last one yielded."""
        self.mode = "video"
        for index in range(self.ni, self.nf):
            yield from self._read_video(self.files[index], f"video {index + 1}/{self.nf}")

    def _read_video(self, path: str, label: str) -> Iterator[Batch]:
        self.cap = capture = cv2.VideoCapture(path)
        if not capture.isOpened():
            raise ReproError(f"{path}: the video is truncated or corrupt, or its codec is not supported")
        self.fps, expected_count = capture.get(cv2.CAP_PROP_FPS), int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        self.frame, self.frames = 0, max(expected_count, 0) // self.vid_stride
        decoded_count = 0
        frames: list[NDArray] = []
        prefixes: list[str] = []
        while capture.grab():
            decoded_count += 1
            if decoded_count % self.vid_stride == 0:
                succeeded, frame = capture.retrieve()
                if not succeeded:
                    raise ReproError(f"{path}: frame {decoded_count:,} of {expected_count:,} cannot be decoded")
                self.frame += 1
                frames.append(frame)
                prefixes.append(f"{label} (frame {self.frame}/{self.frames}) {path}: ")
            if len(frames) == self.bs:
                yield [path] * len(frames), frames, prefixes
                frames, prefixes = [], []
        capture.release()
        if frames:
            yield [path] * len(frames), frames, prefixes
        if not decoded_count or (decoded_count < expected_count and is_container_truncated(Path(path))):
            raise ReproError(
                f"{path}: the video is truncated or corrupt: decoded {decoded_count:,} of {expected_count:,} frames"
            )
        if decoded_count < expected_count and decoded_count < (packet_count := count_video_packets(path)):
            message = "%s: decoded %d of %d frames. The others are corrupt, or hidden by an edit list."
            log.warning(message, path, decoded_count, packet_count)


class PrefetchingLoader:
    """Apply `process` to the next batches in worker threads, which also decode image files.

    Args:
        loader: The source. Its attributes are exposed as they were when it read the current batch.
        process: A thread-safe function of a batch's images. Its result for the current batch is `processed`.
    """

    def __init__(self, loader: FileLoader, process: Callable[[list[NDArray]], Any]) -> None:
        self.loader, self.process = loader, process
        self.state = loader
        self.processed: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.state, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        def load_batch(job: tuple[Callable[[], Batch], FileLoader]) -> tuple[Batch, Any]:
            batch = job[0]()
            return batch, self.process(batch[1])

        for (_, state), future in map_in_threads(load_batch, self._generate_jobs()):
            self.state, (batch, self.processed) = state, future.result()
            yield batch

    def _generate_jobs(self) -> Iterator[tuple[Callable[[], Batch], FileLoader]]:
        """Yield a function that returns each batch, with a snapshot of the loader, which runs ahead of the consumer."""
        for indices in self.loader.get_image_batches():
            yield partial(self.loader.read_images, indices), copy.copy(self.loader)
        for batch in self.loader.read_videos():
            yield partial(lambda batch: batch, batch), copy.copy(self.loader)

    def close(self) -> None:
        self.loader.close()


def open_source(source: Any, batch_size: int, frame_stride: int) -> Any:
    """Return a `FileLoader` for local files, 8-bit images for in-memory ones, and any other source unchanged."""
    if source is None:
        raise ReproError("source is missing: pass an image, a directory or a video.")
    items = source if isinstance(source, list | tuple) else [source]
    if items and all(map(_is_local_path, items)):
        if missing := [item for item in items if "*" not in str(item) and not Path(item).exists()]:
            raise ReproError(f"There is no image, directory or video {missing[0]}.")
        return FileLoader(source, batch_size, frame_stride)
    return list(map(_convert_to_uint8, source)) if items is source else _convert_to_uint8(source)


def get_natural_sort_key(path: str) -> list[str | int]:
    """Order frame2.jpg before frame10.jpg."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]


def _is_local_path(source: Any) -> bool:
    """Whether `source` is a path, and not a URL, a camera index, the screen or a list of streams."""
    if not isinstance(source, str | Path) or "://" in str(source) or str(source).endswith(".streams"):
        return False
    return Path(source).exists() or not re.fullmatch(r"\d+|screen( .*)?", str(source))


def _convert_to_uint8(image: Any) -> Any:
    if isinstance(image, Image.Image) and image.mode.startswith(("I", "F")):
        image = np.asarray(ImageOps.exif_transpose(image))
    return scale_to_uint8(image) if isinstance(image, np.ndarray) and image.dtype != np.uint8 else image
