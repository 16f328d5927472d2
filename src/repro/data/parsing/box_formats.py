"""Validation of pixel and YOLO box columns, and their conversion to (N, 4) xyxy pixel coordinates."""

import numpy as np
from numpy.typing import NDArray

from repro.data.parsing.delimited_text import Rows

PIXEL_COLUMNS = ("left", "top", "width", "height")
YOLO_COLUMNS = ("class", "centre x", "centre y", "width", "height")
NORMALIZED_MESSAGE = "the coordinates look normalised (none is above 1), but they must be in pixels"
MAX_NORMALIZED_COORDINATE = 1.5  # detectors that do not clip give boxes slightly larger than the image


def convert_xywh_to_xyxy(xywh: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert (N, 4) left, top, width, height to left, top, right, bottom."""
    return np.concatenate([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], axis=1)


def compute_box_sizes(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (N, 2) widths and heights of xyxy boxes, rounded to remove the subtraction's rounding error."""
    return (boxes[:, 2:] - boxes[:, :2]).round(9)


def is_normalized(xywh: NDArray[np.float64]) -> bool:
    """Return whether coordinates look like fractions of the image size: none above 1, and not all integers."""
    return bool(xywh.size and xywh.max() <= 1 and (xywh % 1).any())


def parse_pixel_boxes(rows: Rows, start: int = 0) -> NDArray[np.float64]:
    """Return (N, 4) xyxy boxes from the four `PIXEL_COLUMNS` that begin at column index `start`."""
    xywh = rows.values[:, start : start + 4]
    rows.reject(np.array([is_normalized(xywh)]), NORMALIZED_MESSAGE)
    _reject_negative_sizes(rows, xywh)
    return convert_xywh_to_xyxy(xywh)


def parse_yolo_boxes(rows: Rows, width: int, height: int) -> NDArray[np.float64]:
    """Return (N, 4) xyxy boxes in a `width` x `height` image from rows that begin with the `YOLO_COLUMNS`."""
    normalized = rows.values[:, 1:5]
    largest = np.abs(normalized).max(axis=1)
    rows.reject(
        largest > MAX_NORMALIZED_COORDINATE, "a coordinate is {}, but YOLO's are fractions of the image", largest
    )
    _reject_negative_sizes(rows, normalized)
    centers, half_sizes = normalized[:, :2] * (width, height), normalized[:, 2:] * (width / 2, height / 2)
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=1)


def find_anomalous_boxes(boxes: NDArray[np.float64], width: int, height: int) -> dict[str, NDArray[np.bool_]]:
    """Return an (N,) mask of the xyxy `boxes` for each warning message. An image size of 0 means unknown."""
    masks = {"a box with no area": np.any(boxes[:, 2:] <= boxes[:, :2], axis=1)}
    if width and height:
        is_outside = (boxes < -0.01) | (boxes > np.array([width, height, width, height]) + 0.01)
        masks[f"a box that overruns the {width} x {height} image"] = np.any(is_outside, axis=1)
    return masks


def add_box_warnings(rows: Rows, boxes: NDArray[np.float64], width: int, height: int) -> None:
    """Add a warning to `rows` for each box that `find_anomalous_boxes` flags."""
    for message, mask in find_anomalous_boxes(boxes, width, height).items():
        rows.add_warnings(mask, message)


def _reject_negative_sizes(rows: Rows, xywh: NDArray[np.float64]) -> None:
    shorter_edges = np.minimum(xywh[:, 2], xywh[:, 3])
    rows.reject(shorter_edges < 0, "a width or height of {}, which is negative", shorter_edges)
