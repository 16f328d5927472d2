"""Annotated images that stay readable in a crowd: thin boxes, a legend, and labels only where they hide no box."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from ultralytics.engine.results import Results
from ultralytics.utils.plotting import Annotator, colors

from repro.errors import ReproError

REFERENCE_SIDE = 1400  # an image of this long side gets lines of 1 px and text of `FONT_SIZE`
FONT_SIZE = 12
LEGEND_SCALE = 1.4  # the legend's font size, relative to the labels'
MAX_LEGEND_FRACTION = 0.15  # of the image's height
MAX_LABEL_FRACTION = 0.03  # of the image's area, for all labels together
MIN_LABEL_COUNT = 10  # labels that are drawn regardless of `MAX_LABEL_FRACTION`
LARGE_BOX_RATIO = 10  # a label may overlap a box of this many times its area
# Color identifies an unlabelled box. Ultralytics' first ten include two dark blues and two turquoises.
PALETTE = ("#FF3030", "#FF9900", "#FFFFFF", "#00FF40", "#FFFF00", "#00E5FF", "#FFA0C8", "#A070FF", "#3C8CFF", "#FF00FF")

Color = tuple[int, ...]  # BGR
Box = Sequence[int]  # xyxy in pixels, with exclusive right and bottom


class AnnotatedResults(Results):
    """Ultralytics' `Results`, whose `plot`, `show` and `save` do not hide small objects."""

    def new(self) -> Self:
        """Return a copy without boxes. Indexing and `cpu` call this, and Ultralytics' would return the base class."""
        result = type(self)(self.orig_img, self.path, self.names, speed=self.speed)
        result.save_dir = self.save_dir
        return result

    def plot(
        self,
        conf: bool = True,
        line_width: float | None = None,
        font_size: float | None = None,
        font: str | None = None,
        pil: bool = False,
        img: Any = None,
        *,
        labels: bool = True,
        boxes: bool = True,
        show: bool = False,
        save: bool = False,
        filename: str | None = None,
        color_mode: str = "class",
        txt_color: Color = (255, 255, 255),
        **options: Any,
    ) -> Any:
        """Return the annotated BGR image. The arguments are Ultralytics'; `labels=False` also hides the legend."""
        # Without class names, because Ultralytics would download a font for any that are not ASCII.
        image = np.array(Results(self.orig_img, self.path, {}).plot(img=img, color_mode=color_mode, **options))
        if boxes and len(self):
            scale = max(max(image.shape[:2]) / REFERENCE_SIDE, 1)
            canvas = _Canvas(image, font and str(font), round(font_size or FONT_SIZE * scale))
            rows = self.boxes.cpu().numpy().data
            rows = rows[np.argsort(-rows[:, -2], kind="stable")]
            classes, corners = rows[:, -1].astype(int).tolist(), rows[:, :4].round().astype(int).tolist()
            ids = rows[:, 4].astype(int).tolist() if self.boxes.is_track else None
            box_colors = [get_color(key) for key in (classes if color_mode == "class" else ids or range(len(rows)))]
            if labels and color_mode == "class":
                counts = sorted(Counter(classes).items())
                canvas.draw_legend([(f"{self.names[key]} {count}", get_color(key)) for key, count in counts])
            canvas.draw_boxes(corners, box_colors, math.ceil(line_width or scale))
            texts = [
                _format_labels(self.names[label] if labels else None, score if conf else None, track_id)
                for label, score, track_id in zip(classes, rows[:, -2], ids or [None] * len(rows), strict=True)
            ]
            canvas.draw_labels(corners, texts, txt_color)
        annotator = Annotator(image)
        if show:
            annotator.show(self.path)
        if save:
            annotator.save(filename or f"results_{Path(self.path).name}")
        return annotator.result(pil)


def get_color(index: int) -> Color:
    """Return the color of a class or track: from `PALETTE`, and beyond it Ultralytics'."""
    return colors.hex2rgb(PALETTE[index])[::-1] if index < len(PALETTE) else colors(index, bgr=True)


def _format_labels(name: str | None, score: float | None, track_id: int | None) -> list[str]:
    """Return a box's label and, for a track, the shorter label to use where that does not fit."""
    id_text = f"#{track_id}" if name is not None and track_id is not None else None
    label = " ".join(filter(None, (id_text, name, None if score is None else f"{score:.2f}")))
    return list(filter(None, (label, id_text)))


class _Canvas:
    """Draws on a BGR image in place."""

    def __init__(self, image: NDArray, font: str | None, font_size: int) -> None:
        self.image, self.font, self.font_size = image, font, font_size
        self.is_occupied = np.zeros(image.shape[:2], bool)  # by text or by a small box

    def draw_legend(self, entries: Iterable[tuple[str, Color]]) -> None:
        """Draw `entries` in lines from the bottom left corner, where an oblique view has its largest objects."""
        (height, width), size = self.image.shape[:2], round(LEGEND_SCALE * self.font_size)
        left, line_count = 0, 1
        for text, color in entries:
            masks = _render_text(f" {text} ", self.font, size)
            text_height, text_width = masks.shape[1:]
            if left and left + text_width > width:
                left, line_count = 0, line_count + 1
            if line_count * text_height > MAX_LEGEND_FRACTION * height or text_width > width:
                return
            top = height - line_count * text_height
            self.image[top : top + text_height, left : left + text_width] //= 3
            self._draw_text(masks, left, top, color)
            left += text_width

    def draw_boxes(self, boxes: Sequence[Box], box_colors: Sequence[Color], line_width: int) -> None:
        """Draw `boxes` in reverse order, so that the first is on top."""
        for box, color in zip(reversed(boxes), reversed(box_colors), strict=True):
            cv2.rectangle(self.image, box[:2], box[2:], color, line_width)

    def draw_labels(self, boxes: Sequence[Box], texts: Sequence[list[str]], color: Color) -> None:
        """Draw, in order, the first of each box's `texts` that fits beside it, up to `MAX_LABEL_FRACTION`."""
        typical_area = _render_text("car 0.00", self.font, self.font_size)[0].size
        for left, top, right, bottom in boxes:
            if (right - left) * (bottom - top) < LARGE_BOX_RATIO * typical_area:
                self.is_occupied[max(top, 0) : bottom + 1, max(left, 0) : right + 1] = True
        label_count, remaining_area = 0, MAX_LABEL_FRACTION * self.is_occupied.size
        for box, alternatives in zip(boxes, texts, strict=True):
            if remaining_area <= 0 and label_count >= MIN_LABEL_COUNT:
                return
            for masks in (_render_text(text, self.font, self.font_size) for text in alternatives):
                if position := self._find_free_position(box, *masks.shape[1:]):
                    self._draw_text(masks, *position, color)
                    label_count, remaining_area = label_count + 1, remaining_area - masks[0].size
                    break

    def _find_free_position(self, box: Box, height: int, width: int) -> tuple[int, int] | None:
        """Return the left and top of an unoccupied rectangle above `box`, below it or, if it is large, inside it."""
        image_height, image_width = self.is_occupied.shape
        left = min(max(box[0], 0), image_width - width)
        for top in (box[1] - height, box[3] + 1, box[1]):
            is_inside_image = left >= 0 and 0 <= top <= image_height - height
            if is_inside_image and not self.is_occupied[top : top + height, left : left + width].any():
                return left, top
        return None

    def _draw_text(self, masks: NDArray, left: int, top: int, color: Color) -> None:
        region = np.s_[top : top + masks.shape[1], left : left + masks.shape[2]]
        outline, glyphs = masks[..., None] / np.float32(255)
        self.image[region] = self.image[region] * (1 - outline) * (1 - glyphs) + glyphs * color
        self.is_occupied[region] = True


def _render_text(text: str, font_path: str | None, size: int) -> NDArray[np.uint8]:
    """Return the (2, h, w) opacity of the text's black outline and of its glyphs."""
    words = re.split(r"(?<= )", " ".join(text.splitlines()))  # whole labels seldom repeat, but their words do
    return np.concatenate([_render_word(word, font_path, size) for word in words], axis=2)


@lru_cache(4096)
def _render_word(word: str, font_path: str | None, size: int) -> NDArray[np.uint8]:
    font, stroke = _load_font(font_path, size), max(size // FONT_SIZE, 1)
    _, top, _, bottom = font.getbbox("Ág", stroke_width=stroke)
    masks = [Image.new("L", (round(font.getlength(word)) + 2 * stroke, round(bottom - top))) for _ in range(2)]
    for mask, stroke_width in zip(masks, (stroke, 0), strict=True):
        ImageDraw.Draw(mask).text((stroke, -top), word, 255, font, stroke_width=stroke_width)
    return np.array(masks)


@lru_cache(16)
def _load_font(path: str | None, size: int) -> ImageFont.FreeTypeFont:
    """Load `path`, or else Matplotlib's DejaVu Sans, which needs no download and is not limited to ASCII."""
    from matplotlib import get_data_path

    try:
        return ImageFont.truetype(path or Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
    except OSError:
        raise ReproError(f"font={path} is not a font file. Fonts are never downloaded.") from None
